// What the TPU models have, on either driver, and no TPU is known to.
#pragma once

#include "tools/selftest/memory.h"

namespace devgate::selftest {

// Skips on hardware, where a write at a guessed offset could hit a register.
FoundMemory tpu_model_memory(Bench& bench);

// From the model's journal. Empty for any other device.
std::optional<uint64_t> ioctls_seen_by_tpu_model(Bench& bench);

}  // namespace devgate::selftest
