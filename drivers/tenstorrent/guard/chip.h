// The figures in which Wormhole and Blackhole differ, as the guard and the hand-over need them.
#pragma once

#include <array>
#include <cstdint>

#include "policy/base/extent.h"

namespace devgate::drivers::tenstorrent::guard {

struct Point {
  uint32_t x = 0;
  uint32_t y = 0;
  auto operator<=>(const Point&) const = default;
};

struct ChipSpec {
  bool wormhole;
  Point grid;
  uint32_t address_bits;
  uint64_t tensix_l1_size;
  uint64_t ethernet_l1_size;
  Extent free_ethernet_l1;  // the part that no firmware uses
  uint64_t dram_bank_size;
  Extent host_addresses;  // in the PCIe tile

  uint64_t flit_size;
  uint64_t packet_size;
  uint64_t initiator_stride;
  uint64_t command_register;  // NOC_CMD_CTRL, an initiator's last register

  uint64_t small_window_size;
  uint64_t windows_end;  // in BAR0
  uint64_t window_register_words;
  std::array<uint64_t, 2> nius_in_bar0;  // by NoC

  Point arc;
  uint64_t arc_base;
  uint64_t telemetry_table_pointer;
  uint64_t telemetry_data_pointer;

  constexpr uint64_t node_id_register() const { return nius_in_bar0[0] + command_register + 4; }
};

inline constexpr ChipSpec kWormhole{
    .wormhole = true,
    .grid = {10, 12},
    .address_bits = 36,
    .tensix_l1_size = 0x16'E000,
    .ethernet_l1_size = 0x4'0000,
    .free_ethernet_l1 = {0x1'2000, 0x4'0000},
    .dram_bank_size = 0x8000'0000,
    .host_addresses = {0x8'0000'0000, 0x8'FFFE'0000},
    .flit_size = 32,
    .packet_size = 8192,
    .initiator_stride = 0x400,
    .command_register = 0x28,
    .small_window_size = 0x10'0000,
    .windows_end = 0x1F00'0000,
    .window_register_words = 2,
    .nius_in_bar0 = {0x1FF5'0000, 0x1FF5'8000},
    .arc = {0, 10},
    .arc_base = 0x8'0000'0000,
    .telemetry_table_pointer = 0x8003'01D0,
    .telemetry_data_pointer = 0x8003'01D4,
};

inline constexpr ChipSpec kBlackhole{
    .wormhole = false,
    .grid = {17, 12},
    .address_bits = 64,
    .tensix_l1_size = 0x18'0000,
    .ethernet_l1_size = 0x8'0000,
    .free_ethernet_l1 = {0, 0x7'0000},
    .dram_bank_size = 0xFF00'0000,  // the tile's registers hide the rest of its 4 GiB
    .host_addresses = {0, 0x1400'0000'0000'0000},
    .flit_size = 64,
    .packet_size = 16384,
    .initiator_stride = 0x800,
    .command_register = 0x40,
    .small_window_size = 0x20'0000,
    .windows_end = 0x1940'0000,
    .window_register_words = 3,
    .nius_in_bar0 = {0x1FD0'4000, 0x1FD1'4000},
    .arc = {8, 0},
    .arc_base = 0,
    .telemetry_table_pointer = 0x8003'0434,
    .telemetry_data_pointer = 0x8003'0430,
};

inline constexpr uint64_t kWord = 4;
inline constexpr uint32_t kNoAnswer = 0xFFFF'FFFF;  // what a read of a hung chip gives

constexpr bool has_bit(uint64_t value, uint32_t index) { return ((value >> index) & 1U) != 0; }

constexpr uint32_t bits_of(uint64_t value, uint32_t first, uint32_t count) {
  return static_cast<uint32_t>((value >> first) & ((uint64_t{1} << count) - 1));
}

}  // namespace devgate::drivers::tenstorrent::guard
