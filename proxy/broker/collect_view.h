// Works out what a sandbox is shown of its devices, once they are leased to it.
#pragma once

#include <chrono>
#include <span>

#include "drivers/sysfs/view.h"
#include "policy/rules/policy.h"

namespace devgate::broker {

// `policies` has the policy of each device. Fails if the host's attributes take longer than
// `limit`.
Result<drivers::View> collect_view(std::span<const drivers::Device> devices,
                                   std::span<const policy::Policy* const> policies,
                                   const std::filesystem::path& sysfs = "/sys",
                                   std::chrono::milliseconds limit = std::chrono::seconds(20));

}  // namespace devgate::broker
