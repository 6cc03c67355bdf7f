// The two ioctls of tt-kmd that allocate a TLB window and configure it.
#pragma once

#include "client/devices/tenstorrent/chip.h"

namespace devgate::library::tenstorrent {

struct AllocateTlb {
  static constexpr uint32_t kRequest = 0xFA0B;

  uint64_t size = 0;
  uint64_t reserved = 0;
  // The driver fills in the remaining fields.
  uint32_t id = 0;
  uint32_t reserved0 = 0;
  uint64_t mmap_offset_uc = 0;
  uint64_t mmap_offset_wc = 0;
  uint64_t reserved1 = 0;
};

struct ConfigureTlb {
  static constexpr uint32_t kRequest = 0xFA0D;
  static constexpr uint8_t kStrictOrdering = 1;

  // `start` has been checked, and is a multiple of the window's size.
  static ConfigureTlb unicast(uint32_t id, Place start) {
    return {.id = id,
            .addr = start.address,
            .x_end = static_cast<uint16_t>(start.x),
            .y_end = static_cast<uint16_t>(start.y),
            .noc = static_cast<uint8_t>(start.noc),
            .ordering = kStrictOrdering};
  }

  uint32_t id = 0;
  uint32_t reserved = 0;
  uint64_t addr = 0;
  uint16_t x_end = 0;
  uint16_t y_end = 0;
  uint16_t x_start = 0;
  uint16_t y_start = 0;
  uint8_t noc = 0;
  uint8_t mcast = 0;
  uint8_t ordering = 0;
  uint8_t linked = 0;
  uint8_t static_vc = 0;
  std::array<uint8_t, 19> reserved0{};
};

static_assert(sizeof(AllocateTlb) == 48 && sizeof(ConfigureTlb) == 48);

inline Place window_start(Place place, uint64_t window_size) {
  place.address -= place.address % window_size;
  return place;
}

}  // namespace devgate::library::tenstorrent
