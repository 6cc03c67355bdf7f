#pragma once

#include "policy/base/result.h"

namespace devgate::hand_over {

// The main function of devgate-handover. A jailed child touches the device, while the parent
// enforces the time limit and writes the record. If the parent dies first, the device stays dirty.
Result<> run();

}  // namespace devgate::hand_over
