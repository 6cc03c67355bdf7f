// The course of a self-test: a lease, its hand-over, and a second lease of the same device.
#pragma once

#include <optional>

#include "drivers/selftest/memory.h"
#include "tools/common/admin.h"
#include "tools/devgate/selftest/report.h"

namespace devgate::selftest {

// `place` is where the operator wants the marker. An error means that the test could not be run.
Result<Report> test_device(common::Admin& admin, broker::SandboxRequest request,
                           const std::optional<Place>& place);

}  // namespace devgate::selftest
