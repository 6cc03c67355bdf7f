#pragma once

#include <cstdint>

namespace devgate {

// pread and pwrite are trapped from this offset up, so that ordinary files keep native speed.
inline constexpr uint64_t kFirstTrappedOffset = uint64_t{1} << 40;

}  // namespace devgate
