// Failures, as the library and its gRPC module pass them around.
#pragma once

#include <cerrno>
#include <memory>
#include <string>

#include "devgate/devgate.h"

struct devgate_status {  // NOLINT(readability-identifier-naming)
  int code = 0;
  std::string rule;
  std::string reason;
  std::string detail;
  std::string message;
  bool is_static = false;  // made ahead of time, and never freed
};

// Returns from the calling function if `call` fails.
#define RETURN_IF_FAILED(call)                                               \
  do {                                                                       \
    if (::devgate::library::Status failed_call = (call)) return failed_call; \
  } while (false)

namespace devgate::library {

struct FreeStatus {
  void operator()(devgate_status* status) const {
    if (!status->is_static) delete status;
  }
};

// Null for success.
using Status = std::unique_ptr<devgate_status, FreeStatus>;

[[gnu::cold]] Status failure(int code, const std::string& rule, const std::string& reason,
                             const std::string& detail = {});

inline Status copy_of(const devgate_status* status) {
  return status ? failure(status->code, status->rule, status->reason, status->detail) : nullptr;
}

inline Status bad_argument(const char* reason, int code = EINVAL) {
  return failure(code, "client.bad-argument", reason);
}

inline Status system_failure(const char* call, int code = errno) {
  return failure(code, "client.system", "This process could not get a resource.", call);
}

inline Status disconnected(const std::string& detail = {}) {
  return failure(EPIPE, "client.disconnected", "The connection to the gate has ended.", detail);
}

inline Status bad_answer(const std::string& detail) {
  return failure(EPROTO, "client.protocol", "The gate's answer cannot be used.", detail);
}

inline Status cancelled() {
  return failure(ECANCELED, "client.cancelled", "The stream was destroyed.");
}

}  // namespace devgate::library
