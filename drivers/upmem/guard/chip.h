#pragma once

#include <cstdint>

namespace devgate::drivers::upmem::guard {

struct ChipSpec {
  uint32_t id = 0;
  uint32_t threads = 0;
  uint32_t notify_bits = 0;  // their run bits follow the threads'
  uint32_t wram_words = 0;
  uint32_t iram_instructions = 0;
};

inline constexpr ChipSpec kV1A{4, 24, 40, 16384, 4096};
inline constexpr ChipSpec kV1B{68, 16, 0, 15872, 3968};

inline constexpr uint64_t kMramBytes = uint64_t{64} << 20;
inline constexpr uint32_t kGroups = 8;

}  // namespace devgate::drivers::upmem::guard
