#include "drivers/upmem/model/tuning.h"

#include <algorithm>
#include <array>
#include <optional>

namespace devgate::drivers::upmem::model {
namespace {

// Registers C0 to DF: rise, fall, enable and disable for each of eight DRAM signals.
constexpr std::array<uint8_t, 32> kWaveforms = {
    0x00, 0x39, 1, 1, 0x33, 0x39, 1, 3, 0x31, 0x00, 2, 3, 0x31, 0x00, 1, 2,
    0x31, 0x08, 2, 4, 0x33, 0x39, 1, 3, 0x31, 0x39, 3, 4, 0x3C, 0x3E, 1, 3};

template <size_t kSize>
std::optional<uint8_t> look_up(uint8_t dma_register, size_t first,
                               const std::array<uint8_t, kSize>& values) {
  if (dma_register < first || dma_register >= first + kSize) return std::nullopt;
  return values.at(dma_register - first);
}

std::optional<uint8_t> fixed_value(const Refresh& refresh, uint8_t dma_register) {
  switch (dma_register >> 4) {
    case 0x1:
      return look_up<5>(dma_register, 0x10, {0xE4, 0xE4, 0xE4, 0xE4, 0});
    case 0x2:
      return look_up<6>(dma_register, 0x20, {0x40, 0x26, 0x3B, 0x1F, refresh.accesses, 1});
    case 0x3:
      return look_up<1>(dma_register, 0x30, {7});
    case 0xE:
      return look_up<13>(dma_register, 0xE0,
                         {9, 3, 3, 11, 2, refresh.activate, refresh.precharge, 2, 1, 1, 1, 1, 2});
    case 0xF:
      return look_up<3>(dma_register, 0xFC, {refresh.cycles, 1, 6});
    default:
      return look_up(dma_register, 0xC0, kWaveforms);
  }
}

bool is_bank_counter_control(uint8_t dma_register, uint8_t value) {
  switch (dma_register) {
    case 0x90:
      return value <= 1;
    case 0x91:
      return (value & 0x7F) <= 7;
    case 0x92:
    case 0x93:
      return value <= 7;
    case 0x94:
      return value <= 3;
    default:
      return dma_register == kReadBackSelector && value == 4;
  }
}

}  // namespace

bool is_sdk_dma_control(const Spec& spec, uint8_t dma_register, uint8_t value) {
  if (spec.has_bank_counters && is_bank_counter_control(dma_register, value)) return true;
  switch (dma_register) {
    case kMuxBank:
    case kMuxWrite:
    case kMuxRefresh:
      return value <= 1;
    case 0x81:
      return value == 0;
    case 0x83:  // turns refresh on
      return value == 1;
    case kReadBackSelector:
      return value == kReadBackMux;
    default:
      return fixed_value(spec.refresh, dma_register) == value;
  }
}

bool is_sdk_iram_repair(uint64_t frame) {
  return frame == 0x3300'02FF'FF91'FF90 || frame == 0x3300'02FF'FF93'FF92 ||
         frame == 0x3300'02FF'4096'0097;
}

bool is_sdk_wram_repair(uint64_t frame) {
  constexpr uint64_t kBankBits = 0x0C;
  constexpr std::array<uint64_t, 6> kFrames = {0x33A7'4060'6060'6060, 0x33A7'4060'6F6F'6160,
                                               0x33A7'4060'6F6F'6260, 0x33A7'4060'6F6F'6360,
                                               0x33A7'4060'6F6F'6460, 0x33A7'4060'6260'6560};
  return std::ranges::count(kFrames, frame & ~kBankBits) > 0;
}

bool is_sdk_register_file_timing(uint64_t frame) { return frame == 0x3300'0000'0000'0100; }

}  // namespace devgate::drivers::upmem::model
