// Shows that the gate refuses calls. A call is sent only if the policy is known to refuse it.
#pragma once

#include "drivers/selftest/suite.h"
#include "tools/devgate/selftest/lease.h"
#include "tools/devgate/selftest/report.h"

namespace devgate::selftest {

void try_refused_calls(const Suite& suite, const Lease& lease, Fixture& fixture, Report& report);

}  // namespace devgate::selftest
