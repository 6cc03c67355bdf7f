// The values that the vendor's SDK configures a chip with. Other values have unknown effects.
#pragma once

#include <cstdint>

#include "drivers/upmem/model/spec.h"

namespace devgate::drivers::upmem::model {

// A bit-order word for straight wiring, and the answer that tells a client of that wiring.
inline constexpr uint64_t kStraightBitOrder = 0x0100'E4E4'E4E4'0000;
inline constexpr uint32_t kStraightWiring = 0x0F88'4422;

inline constexpr uint8_t kClockOverEight = 0x00;
inline constexpr uint8_t kClockOverTwo = 0x08;
inline constexpr uint8_t kThermalThreshold = 7;
inline constexpr uint8_t kCarouselDuration = 6;
inline constexpr uint8_t kCarouselSampling = 3;

// DMA control registers.
inline constexpr uint8_t kMuxBank = 0x80;
inline constexpr uint8_t kMuxWrite = 0x82;
inline constexpr uint8_t kMuxRefresh = 0x84;
inline constexpr uint8_t kReadBackSelector = 0xFF;
inline constexpr uint8_t kReadBackMux = 0x02;

constexpr bool shuffles_bits(uint8_t dma_register) {
  return dma_register >= 0x10 && dma_register <= 0x14;
}

bool is_sdk_dma_control(const Spec& spec, uint8_t dma_register, uint8_t value);

// For memories without defects.
bool is_sdk_iram_repair(uint64_t frame);
bool is_sdk_wram_repair(uint64_t frame);
bool is_sdk_register_file_timing(uint64_t frame);

}  // namespace devgate::drivers::upmem::model
