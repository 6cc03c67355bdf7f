// Ends a lease, and sees how its device's hand-over goes.
#pragma once

#include "drivers/selftest/outcome.h"
#include "tools/selftest/lease.h"

namespace devgate::selftest {

Finding hand_over(Admin& admin, Lease& lease);

}  // namespace devgate::selftest
