// Carries out a profile's hand-over steps, with the driver's own operations alone.
#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "drivers/backend.h"
#include "drivers/device.h"
#include "policy/policy.h"

namespace devgate {

// The kernel frees an ended process's files a moment after it has gone.
inline constexpr std::chrono::seconds kLingeringTime{3};

using ReportStep = std::function<void(const std::string&)>;

// Runs the steps on each of the device's functions in turn. An error is a reason for quarantine.
Result<> run_steps(const Device& device, const Policy& policy, Backend& backend,
                   const ReportStep& report, std::chrono::milliseconds lingering = kLingeringTime);

}  // namespace devgate
