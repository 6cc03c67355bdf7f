// Names that discovery and the guard share.
#pragma once

#include <string_view>

namespace devgate::drivers::nvidia {

// All GPUs share these nodes.
inline constexpr std::string_view kControlNode = "/dev/nvidiactl";
inline constexpr std::string_view kUvmNode = "/dev/nvidia-uvm";

// The key in Device::properties of the host's memory block size, in bytes.
inline constexpr const char* kMemblockSize = "memblock_size";

}  // namespace devgate::drivers::nvidia
