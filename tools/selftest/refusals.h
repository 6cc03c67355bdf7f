// Shows that the gate refuses calls. A call is sent only if the policy is known to refuse it.
#pragma once

#include "drivers/selftest/suite.h"
#include "tools/selftest/lease.h"
#include "tools/selftest/report.h"

namespace devgate::selftest {

void try_refused_calls(const Suite& suite, const Lease& lease, Bench& bench, Report& report);

}  // namespace devgate::selftest
