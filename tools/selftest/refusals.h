// Shows that the gate refuses calls, and sends none that it might not.
#pragma once

#include "tools/selftest/family.h"
#include "tools/selftest/lease.h"
#include "tools/selftest/report.h"

namespace devgate::selftest {

void try_refused_calls(const Family& family, const Lease& lease, Bench& bench, Report& report);

}  // namespace devgate::selftest
