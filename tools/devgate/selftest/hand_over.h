// Ends a lease, and sees how its device's hand-over goes.
#pragma once

#include "drivers/selftest/outcome.h"
#include "tools/devgate/selftest/lease.h"

namespace devgate::selftest {

CaseResult hand_over(common::Admin& admin, Lease& lease);

}  // namespace devgate::selftest
