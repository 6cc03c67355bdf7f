// What the kernel's PCI core would say in sysfs of a model's function.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "drivers/api/device.h"
#include "drivers/api/model_sysfs.h"
#include "drivers/sysfs/view.h"

namespace devgate::drivers {

// The text of `resource` for memory BARs of these sizes. Each takes two registers.
std::string resource_table(const std::array<uint64_t, 6>& sizes);

// Adds the attributes that follow from the function's IDs and BARs, where `given` lacks them.
Attributes pci_attributes(const Device& device, const std::string& driver, Attributes given);

// Adds a resourceN for each BAR of a model. As on hardware, a user cannot open it.
void show_bars(const Device& model, View& view);

}  // namespace devgate::drivers
