#include "drivers/tpu/model/chip_tables.h"

namespace devgate::drivers::tpu {

std::vector<Extent> bar0_windows() {
  return {{.start = 0, .end = 0x25'0000},
          {.start = 0x26'0000, .end = 0x29'0000},
          {.start = 0x2a'0000, .end = 0x2f'0000},
          {.start = 0x40'0000, .end = 0x44'0000}};
}

std::vector<uint64_t> interrupt_sources(Chip chip) {
  std::vector<uint64_t> sources;
  const auto add = [&sources](uint64_t first, uint64_t count, uint64_t stride) {
    for (uint64_t i = 0; i < count; ++i) sources.push_back(first + (i * stride));
  };
  if (chip == Chip::kV4) {
    add(0x15b'0008, 4, 0x10'0000);
    add(0x15b'0000, 4, 0x10'0000);
  }
  add(0x19b'0020, 2, 0x10'0000);
  add(0x19b'0000, 4, 8);
  add(0x1ab'0000, 4, 8);
  add(0x1bb'0000, 4, 8);
  add(0x472'0000, 2, 0x18);
  add(0x9'0000, 21, 0x2'0000);
  return sources;
}

}  // namespace devgate::drivers::tpu
