// A software stand-in for the gasket driver and its chip. It is not hardware: see docs/tpu.md.
#pragma once

#include <cstdint>
#include <memory>

#include "drivers/backend.h"
#include "drivers/model_host.h"

namespace devgate::tpu {

enum class Chip : uint8_t { kV4, kV4Lite };

// `host` must outlive the model.
std::unique_ptr<Backend> make_model(Chip chip, ModelHost& host);

}  // namespace devgate::tpu
