// Shows that the gate refuses calls. A call is sent only if the policy is known to refuse it.
#pragma once

#include "tools/selftest/family.h"
#include "tools/selftest/lease.h"
#include "tools/selftest/report.h"

namespace devgate::selftest {

void try_refused_calls(const Family& family, const Lease& lease, Bench& bench, Report& report);

}  // namespace devgate::selftest
