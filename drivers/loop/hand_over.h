#pragma once

#include "drivers/api/routine.h"

namespace devgate::drivers::loop {

// Detaches the backing file, and undoes the settings that would outlast it.
Result<> empty(const RoutineTarget& target);

}  // namespace devgate::drivers::loop
