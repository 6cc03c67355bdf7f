#pragma once

#include "drivers/routine.h"

namespace devgate::loop {

// Detaches the backing file, and undoes the settings that would outlast it.
Result<> empty(const RoutineTarget& target);

}  // namespace devgate::loop
