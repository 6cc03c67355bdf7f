// Ends a lease, and sees how its device's hand-over goes.
#pragma once

#include "tools/selftest/lease.h"
#include "tools/selftest/outcome.h"

namespace devgate::selftest {

Finding hand_over(Admin& admin, Lease& lease);

}  // namespace devgate::selftest
