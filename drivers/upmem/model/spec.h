// How the two chips differ.
#pragma once

#include <cstdint>

#include "drivers/upmem/model/model.h"

namespace devgate::drivers::upmem::model {

inline constexpr uint64_t kMramBytes = 64 << 20;
inline constexpr uint32_t kClockDivision = 2;
inline constexpr uint64_t kByteOrder = 0x0001'03FF'0F8F'CFEF;

// The DMA control values that the SDK derives from the clock.
struct Refresh {
  uint8_t accesses;   // register 24
  uint8_t activate;   // E5
  uint8_t precharge;  // E6
  uint8_t cycles;     // FC
};

struct Spec {
  uint32_t chip_id;
  uint32_t threads;
  uint32_t notify_bits;
  uint32_t wram_words;
  uint32_t iram_instructions;
  uint32_t fck_megahertz;
  Refresh refresh;
  bool has_bank_counters;
};

inline constexpr Spec kV1ASpec{.chip_id = 4,
                               .threads = 24,
                               .notify_bits = 40,
                               .wram_words = 16384,
                               .iram_instructions = 4096,
                               .fck_megahertz = 700,
                               .refresh = {0x59, 0x11, 0x09, 0x36},
                               .has_bank_counters = false};

inline constexpr Spec kV1BSpec{.chip_id = 68,
                               .threads = 16,
                               .notify_bits = 0,
                               .wram_words = 15872,
                               .iram_instructions = 3968,
                               .fck_megahertz = 800,
                               .refresh = {0x89, 0x14, 0x0A, 0x3E},
                               .has_bank_counters = true};

constexpr const Spec& spec_of(Chip chip) { return chip == Chip::kV1A ? kV1ASpec : kV1BSpec; }

}  // namespace devgate::drivers::upmem::model
