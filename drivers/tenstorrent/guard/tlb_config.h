// A window's TLB configuration, which a client sets by ioctl or through the window's register.
#pragma once

#include <array>
#include <optional>

#include "drivers/tenstorrent/common/abi.h"
#include "drivers/tenstorrent/guard/floorplan.h"

namespace devgate::drivers::tenstorrent::guard {

inline constexpr uint32_t kStrictOrdering = 1;

struct TlbConfig {
  uint64_t address = 0;
  Destination destination;
  uint32_t ordering = 0;
  bool linked = false;
  bool static_vc = false;
  bool operator==(const TlbConfig&) const = default;
};

using WindowRegister = std::array<uint32_t, 3>;

// Blackhole's stream-header and channel bits are dropped, as the driver has no way to set them.
TlbConfig decode_tlb_config(const ChipSpec& chip, uint64_t window_size,
                            const WindowRegister& words);
WindowRegister encode_tlb_config(const ChipSpec& chip, uint64_t window_size, const TlbConfig& tlb);

// Returns nothing if the driver would refuse a field, or silently truncate it.
std::optional<TlbConfig> tlb_config_of(const ChipSpec& chip, uint64_t window_size,
                                       const tenstorrent_noc_tlb_config& config);
tenstorrent_noc_tlb_config driver_config_of(const TlbConfig& tlb);

}  // namespace devgate::drivers::tenstorrent::guard
