#include <system_error>

#include "client/core/boundary.h"

namespace devgate::library {
namespace {

// Every string is short enough to need no allocation.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
devgate_status out_of_memory{ENOMEM, "client.system", "Out of memory.", "", "Out of memory", true};

}  // namespace

Status current_exception_status() noexcept {
  try {
    try {
      throw;
    } catch (const std::system_error& error) {
      return system_failure(error.what(), error.code().value());
    }
  } catch (...) {
    return Status(&out_of_memory);  // other exceptions are bad_alloc or length_error
  }
}

}  // namespace devgate::library

int devgate_status_code(const devgate_status* status) { return status ? status->code : 0; }

const char* devgate_status_rule(const devgate_status* status) {
  return status ? status->rule.c_str() : "";
}

const char* devgate_status_reason(const devgate_status* status) {
  return status ? status->reason.c_str() : "";
}

const char* devgate_status_detail(const devgate_status* status) {
  return status ? status->detail.c_str() : "";
}

const char* devgate_status_message(const devgate_status* status) {
  return status ? status->message.c_str() : "";
}

void devgate_status_destroy(devgate_status* status) {
  if (status) devgate::library::FreeStatus()(status);
}
