// This file is built into both the library and its gRPC module.
#include <system_error>

#include "client/core/status.h"

namespace devgate::library {

Status failure(int code, const std::string& rule, const std::string& reason,
               const std::string& detail) {
  std::string message = std::generic_category().message(code);
  if (!rule.empty()) message += ": " + rule + ": " + reason;
  if (!detail.empty()) message += " (" + detail + ")";
  return Status(new devgate_status{code, rule, reason, detail, std::move(message)});
}

}  // namespace devgate::library
