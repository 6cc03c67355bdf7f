// What discovery and the guard agree on.
#pragma once

#include <string_view>

namespace devgate::nvidia {

// All GPUs share these.
inline constexpr std::string_view kControlNode = "/dev/nvidiactl";
inline constexpr std::string_view kUvmNode = "/dev/nvidia-uvm";

// Among a device's properties: the host's memory block size, in bytes.
inline constexpr const char* kMemblockSize = "memblock_size";

}  // namespace devgate::nvidia
