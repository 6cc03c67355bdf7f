// A window's TLB configuration, which a client sets by ioctl or through the window's register.
#pragma once

#include <array>
#include <optional>

#include "drivers/tenstorrent/abi.h"
#include "drivers/tenstorrent/guard/floorplan.h"

namespace devgate::tenstorrent::guard {

inline constexpr uint32_t kStrictOrdering = 1;

struct Aim {
  uint64_t address = 0;
  Destination destination;
  uint32_t ordering = 0;
  bool linked = false;
  bool static_vc = false;
  bool operator==(const Aim&) const = default;
};

using WindowRegister = std::array<uint32_t, 3>;

// Blackhole's stream-header and channel bits are dropped, as the driver has no way to set them.
Aim decode_aim(const ChipFacts& chip, uint64_t window_size, const WindowRegister& words);
WindowRegister encode_aim(const ChipFacts& chip, uint64_t window_size, const Aim& aim);

// Returns nothing if the driver would refuse a field, or silently truncate it.
std::optional<Aim> aim_of(const ChipFacts& chip, uint64_t window_size,
                          const tenstorrent_noc_tlb_config& config);
tenstorrent_noc_tlb_config config_of(const Aim& aim);

}  // namespace devgate::tenstorrent::guard
