// The commands that take devices out of service, and put them back. Each gives what to print.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tools/common/admin.h"

namespace devgate::cli {

struct DrainOptions {
  std::optional<uint32_t> seconds;  // for how long sandboxes may go on
  bool revoke = false;              // end the sandboxes that are left after that
};

// An empty spec means the whole host.
Result<std::string> drain_devices(common::Admin& admin, const std::string& spec,
                                  const DrainOptions& options, bool json);
Result<std::string> resume_devices(common::Admin& admin, const std::string& spec, bool json);
Result<std::string> quarantine_devices(common::Admin& admin, const std::string& spec,
                                       const std::string& reason, bool json);

}  // namespace devgate::cli
