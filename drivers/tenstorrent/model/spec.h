// The figures in which the two modelled cards differ: a Wormhole n150 and a Blackhole p150a.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "drivers/tenstorrent/common/abi.h"
#include "drivers/tenstorrent/model/model.h"

namespace devgate::drivers::tenstorrent::model {

inline constexpr uint64_t kKiB = 1ULL << 10;
inline constexpr uint64_t kMiB = 1ULL << 20;
inline constexpr uint64_t kGiB = 1ULL << 30;

inline constexpr std::array<uint8_t, 3> kDriverVersion{2, 10, 0};

struct WindowPool {
  uint32_t count = 0;
  uint64_t size = 0;
};

struct Spec {
  Chip chip;
  std::string_view card;
  uint16_t device_id;
  uint16_t subsystem_id;
  uint64_t board_id;
  uint64_t asic_id;
  uint64_t bar4_size;
  std::array<WindowPool, 3> window_pools;
  uint32_t kernel_window;
  uint32_t width;
  uint32_t height;
  uint32_t fused_tensix;  // as firmware numbers the rows (Wormhole) or columns (Blackhole)
  uint32_t fused_ethernet;
  uint32_t address_bits;
  uint64_t tensix_l1_size;
  uint64_t ethernet_l1_size;
  uint32_t dram_banks;
  uint64_t dram_bank_size;
  uint64_t flit_size;
  uint64_t packet_size;
  uint64_t iatu_offset;  // in BAR2
  Extent iatu_window;    // in the PCIe tile
  uint32_t idle_megahertz;
  uint32_t busy_megahertz;

  constexpr bool wormhole() const { return chip == Chip::kWormhole; }
};

inline constexpr Spec kWormholeSpec{
    .chip = Chip::kWormhole,
    .card = "n150",
    .device_id = kWormholeDeviceId,
    .subsystem_id = 0x18,
    .board_id = 0x0100'0181'0000'0001,
    .asic_id = 0x5117'0000'0000'0001,
    .bar4_size = 32 * kMiB,
    .window_pools = {{{156, kMiB}, {10, 2 * kMiB}, {20, 16 * kMiB}}},
    .kernel_window = 185,
    .width = 10,
    .height = 12,
    .fused_tensix = 0x100,
    .fused_ethernet = 0,
    .address_bits = 36,
    .tensix_l1_size = 1464 * kKiB,
    .ethernet_l1_size = 256 * kKiB,
    .dram_banks = 6,
    .dram_bank_size = 2 * kGiB,
    .flit_size = 32,
    .packet_size = 8192,
    .iatu_offset = 0x1200,
    .iatu_window = {0x8'0000'0000, 0x8'FFFE'0000},
    .idle_megahertz = 500,
    .busy_megahertz = 1000,
};

inline constexpr Spec kBlackholeSpec{
    .chip = Chip::kBlackhole,
    .card = "p150a",
    .device_id = kBlackholeDeviceId,
    .subsystem_id = 0x40,
    .board_id = 0x0000'0401'0000'0002,
    .asic_id = 0x5117'0000'0000'0002,
    .bar4_size = 32 * kGiB,
    .window_pools = {{{202, 2 * kMiB}, {8, 4 * kGiB}}},
    .kernel_window = 201,
    .width = 17,
    .height = 12,
    .fused_tensix = 0x210,
    .fused_ethernet = 0x120,
    .address_bits = 64,
    .tensix_l1_size = 1536 * kKiB,
    .ethernet_l1_size = 512 * kKiB,
    .dram_banks = 8,
    .dram_bank_size = 4 * kGiB - 16 * kMiB,  // the tile's registers hide the rest
    .flit_size = 64,
    .packet_size = 16384,
    .iatu_offset = 0x1000,
    .iatu_window = {4ULL << 58, 5ULL << 58},
    .idle_megahertz = 800,
    .busy_megahertz = 1350,
};

constexpr const Spec& spec_of(Chip chip) {
  return chip == Chip::kWormhole ? kWormholeSpec : kBlackholeSpec;
}

}  // namespace devgate::drivers::tenstorrent::model
