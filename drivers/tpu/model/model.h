// Software models of TPUs and their drivers. They are not hardware. `host` must outlive them.
#pragma once

#include <cstdint>
#include <memory>

#include "drivers/api/backend.h"
#include "drivers/api/model_host.h"
#include "drivers/api/model_settings.h"

namespace devgate::drivers::tpu {

enum class Chip : uint8_t { kV4, kV4Lite };

// A chip behind the gasket driver: see drivers/tpu/model/README.md.
std::unique_ptr<Backend> make_model(Chip chip, ModelHost& host, const ModelFaults& faults = {});

// An invented PCI function behind vfio-pci: see drivers/vfio/model/README.md.
std::unique_ptr<Backend> make_vfio_model(uint16_t device_id, ModelHost& host,
                                         const ModelSettings& settings);

}  // namespace devgate::drivers::tpu
