#pragma once

#include "devgate/v1/gate.pb.h"
#include "drivers/device.h"

namespace devgate {

inline void describe_device(const Device& device, v1::Device& message) {
  message.set_name(device.name);
  message.set_profile(device.profile);
  message.set_model(!device.model.empty());
  message.set_pci_address(device.pci_address);
  message.set_pci_id(device.pci_id);
  message.set_numa_node(device.numa_node);
  for (const DeviceNode& node : device.nodes) message.add_nodes(node.path);
}

}  // namespace devgate
