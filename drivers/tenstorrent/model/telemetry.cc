#include "drivers/tenstorrent/model/telemetry.h"

#include <initializer_list>
#include <utility>

namespace devgate::drivers::tenstorrent::model {
namespace {

using Words = std::initializer_list<std::pair<uint32_t, uint32_t>>;

constexpr uint32_t kClockTag = 14;
constexpr uint32_t kHeartbeatTag = 32;
constexpr uint32_t kLegacyClock = 24;
constexpr uint32_t kLegacyHeartbeat = 22;

constexpr uint32_t kArcFirmwareVersion = 0x001C'0000;
constexpr uint32_t kMillivolts = 800;
constexpr uint32_t kWatts = 30;
constexpr uint32_t kAmperes = 35;
constexpr uint32_t kCelsius = 45;

// Tags are stored in descending order, so that a reader who skips the table gets wrong values.
constexpr uint32_t index_of(uint32_t tag) { return Telemetry::kTagCount - tag; }
constexpr uint64_t value_of(uint32_t tag) { return Telemetry::kValues + 4 * index_of(tag); }
constexpr uint64_t legacy_word(uint32_t index) { return Telemetry::kLegacyBlock + 4 * index; }

}  // namespace

void Telemetry::publish() {
  ram_.set_word(kTable, 0x100);  // version 0.1.0
  ram_.set_word(kTable + 4, kTagCount);
  for (uint32_t tag = 1; tag <= kTagCount; ++tag) {
    ram_.set_word(kTable + 8 + 4 * index_of(tag), index_of(tag) << 16 | tag);
  }
  const Words common{
      {1, high_half(spec_.board_id)},
      {2, low_half(spec_.board_id)},
      {5, 100},  // milliseconds between updates
      {6, kMillivolts},
      {7, kWatts},
      {8, kAmperes},
      {9, 900 << 16 | 700},  // voltage limits
      {10, 110},             // shutdown temperature
      {11, kCelsius << 16},
      {15, kAxiMegahertz},
      {16, kArcMegahertz},
      {22, spec_.wormhole() ? 0x555 : 0x5555},   // each DRAM bank is trained
      {23, spec_.wormhole() ? 12'000 : 16'000},  // DRAM speed
      {24, ethernet_firmware_version(spec_)},
      {26, kBoardFirmwareVersion},
      {28, kFirmwareBundleVersion},
      {29, kArcFirmwareVersion},
      {31, 40},  // fan, per cent
      {kHeartbeatTag, 0},
      {33, kTagCount},
      {40, 1},    // coordinates are translated
      {55, 200},  // current limit
      {56, 90},   // throttling temperature
      {61, high_half(spec_.asic_id)},
      {62, low_half(spec_.asic_id)},
      {63, spec_.busy_megahertz},
      {64, 150},  // power limit
  };
  for (const auto& [tag, value] : common) ram_.set_word(value_of(tag), value);
  if (spec_.wormhole()) {
    publish_legacy_block();
    return;
  }
  const Words enabled{
      {34, ~spec_.fused_tensix & 0x3FFF},
      {35, ~spec_.fused_ethernet & 0x3FFF},
      {36, 0xFF},  // DRAM banks
      {37, 0xF},   // L2CPU tiles
      {38, 1},     // the first PCIe tile is the endpoint, and the second is off
  };
  for (const auto& [tag, value] : enabled) ram_.set_word(value_of(tag), value);
}

void Telemetry::show_clock(uint32_t megahertz) {
  ram_.set_word(value_of(kClockTag), megahertz);
  if (spec_.wormhole()) {
    ram_.set_word(legacy_word(kLegacyClock), spec_.busy_megahertz << 16 | megahertz);
  }
}

void Telemetry::before_load(Extent offsets) {
  const auto beat = [&](uint64_t offset) {
    if (offsets.contains(offset)) ram_.set_word(offset, ram_.word(offset) + 1);
  };
  beat(value_of(kHeartbeatTag));
  if (spec_.wormhole()) beat(legacy_word(kLegacyHeartbeat));
}

void Telemetry::publish_legacy_block() {
  const Words words{
      {0, 0xBA5E'0001},  // the layout's version
      {1, uint32_t{spec_.device_id} << 16 | kVendorId},
      {4, high_half(spec_.board_id)},
      {5, low_half(spec_.board_id)},
      {6, kArcFirmwareVersion},
      {11, ethernet_firmware_version(spec_)},
      {13, kBoardFirmwareVersion},
      {14, 0x0222'2222},  // each DRAM bank is trained, then their speed grade
      {25, kAxiMegahertz},
      {26, kArcMegahertz},
      {28, kMillivolts},
      {29, kCelsius << 4},
      {32, 150 << 16 | kWatts},
      {33, 200 << 16 | kAmperes},
      {49, kFirmwareBundleVersion},
  };
  for (const auto& [index, value] : words) ram_.set_word(legacy_word(index), value);
}

}  // namespace devgate::drivers::tenstorrent::model
