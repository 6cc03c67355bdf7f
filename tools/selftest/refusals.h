// Shows that the gate refuses calls, and sends none that it might not.
#pragma once

#include "drivers/selftest/suite.h"
#include "tools/selftest/lease.h"
#include "tools/selftest/report.h"

namespace devgate::selftest {

void try_refused_calls(const Suite& suite, const Lease& lease, Bench& bench, Report& report);

}  // namespace devgate::selftest
