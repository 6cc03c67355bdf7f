// Carries out a profile's hand-over steps, with the driver's own operations alone.
#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "drivers/api/backend.h"
#include "drivers/api/device.h"
#include "policy/rules/policy.h"

namespace devgate::hand_over {

// The kernel frees an ended process's files a moment after it has gone.
inline constexpr std::chrono::seconds kFileReleaseTime{3};

using ReportStep = std::function<void(const std::string&)>;

// Runs the steps on each of the device's functions in turn. An error is a reason for quarantine.
Result<> run_steps(const drivers::Device& device, const policy::Policy& policy,
                   drivers::Backend& backend, const ReportStep& report,
                   std::chrono::milliseconds release_time = kFileReleaseTime);

}  // namespace devgate::hand_over
