// What a real H100 answered to controls. tests/nvidia/record_answers.py describes the format.
#pragma once

#include <cstdint>

#include "drivers/nvidia/model/params.h"

namespace devgate::drivers::nvidia::model {

const char* h100_answers();

// NV_ERR_NOT_SUPPORTED if nothing was recorded for these parameters.
RmResult<> answer_as_recorded(uint32_t cmd, Params& params);

}  // namespace devgate::drivers::nvidia::model
