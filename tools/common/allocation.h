// How kubelet's allocation reaches devgate-runtime. The plugin has kubelet give the container
// /dev/null under a path that names the device. A pod can set annotations, variables and mounts,
// but only a device plugin can add a character device.
#pragma once

#include <optional>
#include <string>

#include "proxy/broker/lease/state_paths.h"

namespace devgate::common {

// Nothing can be made in /proc, so any other runtime fails, with these words in the pod's event.
inline constexpr std::string_view kAllocationDir = "/proc/set-runtimeClassName-to-devgate/";

inline std::string allocation_path(const std::string& device) {
  return std::string(kAllocationDir) + lease::file_name_of(device);
}

inline std::optional<std::string> device_allocated_at(const std::string& path) {
  if (!path.starts_with(kAllocationDir)) return std::nullopt;
  return lease::lease_name_in(path.substr(kAllocationDir.size()));
}

}  // namespace devgate::common
