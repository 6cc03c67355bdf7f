// Which of a GPU's nodes is its own.
#pragma once

#include <algorithm>

#include "drivers/api/device.h"

namespace devgate::drivers::amd {

// Null if the GPU's profile names no render node.
inline const DeviceNode* render_node_of(const Device& gpu) {
  const auto found = std::ranges::find_if(
      gpu.nodes, [](const DeviceNode& node) { return node.path.starts_with("/dev/dri/renderD"); });
  return found == gpu.nodes.end() ? nullptr : &*found;
}

}  // namespace devgate::drivers::amd
