// What the ARC firmware publishes in its RAM. The readings are invented; their formats are not.
#pragma once

#include <cstdint>

#include "drivers/tenstorrent/model/sparse_memory.h"
#include "drivers/tenstorrent/model/spec.h"

namespace devgate::drivers::tenstorrent::model {

inline constexpr uint32_t kFirmwareBundleVersion = 0x1306'0000;  // 19.6.0.0
inline constexpr uint32_t kBoardFirmwareVersion = 0x0016'0000;
inline constexpr uint32_t kAxiMegahertz = 900;
inline constexpr uint32_t kArcMegahertz = 540;

constexpr uint32_t ethernet_firmware_version(const Spec& spec) {
  return spec.wormhole() ? 0x0007'2000 : 0x0001'0700;  // 7.2.0 and 1.7.0
}

class Telemetry {
 public:
  static constexpr uint32_t kTagCount = 69;

  // Offsets in ARC RAM. The values follow the table of tags, as pyluwen assumes.
  static constexpr uint32_t kTable = 0x7'0000;
  static constexpr uint32_t kValues = kTable + 8 + 4 * kTagCount;
  static constexpr uint32_t kLegacyBlock = 0x7'8D60;  // Wormhole's older, fixed layout

  Telemetry(const Spec& spec, SparseMemory& ram) : spec_(spec), ram_(ram) {}

  void publish();
  void show_clock(uint32_t megahertz);

  // The model has no clock, so a heartbeat advances whenever it is about to be read.
  void before_load(Extent offsets);

 private:
  void publish_legacy_block();

  const Spec& spec_;
  SparseMemory& ram_;
};

}  // namespace devgate::drivers::tenstorrent::model
