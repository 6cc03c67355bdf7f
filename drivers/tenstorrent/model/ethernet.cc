#include "drivers/tenstorrent/model/ethernet.h"

#include "drivers/tenstorrent/model/telemetry.h"

namespace devgate::drivers::tenstorrent::model::ethernet {
namespace {

constexpr uint32_t kHeartbeatSignature = 0xABCD'0000;

constexpr Extent kWormholeFirmware{0, 0x9000};
constexpr Extent kWormholeRoutingQueues{0x1'1000, 0x1'1FE0};
constexpr Extent kBlackholeFirmware{0x7'0000, 0x8'0000};

void boot_wormhole(const Spec& spec, SparseMemory& l1) {
  l1.set_word(0x210, ethernet_firmware_version(spec));
  l1.set_word(0x1104, 2);   // training failed,
  l1.set_word(0x1440, 11);  // for want of a partner
  for (uint64_t port = 0; port < 16; ++port) l1.set_word(0x1200 + 4 * port, 1);  // no neighbour
}

void boot_blackhole(const Spec& spec, SparseMemory& l1) {
  l1.set_word(0x7'CC00, 0xC0DE'A000);  // post code
  l1.set_word(0x7'CC04, 2);            // the port is down
  l1.set_word(0x7'CFBC, ethernet_firmware_version(spec));
  l1.set_word(0x7'CFC4, high_half(spec.board_id));
  l1.set_word(0x7'CFC8, low_half(spec.board_id));
  l1.set_word(0x7'CFD4, high_half(spec.asic_id));
  l1.set_word(0x7'CFD8, low_half(spec.asic_id));
}

}  // namespace

void boot(const Spec& spec, SparseMemory& l1) {
  if (spec.wormhole()) {
    boot_wormhole(spec, l1);
  } else {
    boot_blackhole(spec, l1);
  }
}

void before_load(const Spec& spec, SparseMemory& l1, Extent offsets) {
  const uint64_t heartbeat = spec.wormhole() ? 0x1C : 0x7'CC70;
  if (!offsets.contains(heartbeat)) return;
  l1.set_word(heartbeat, kHeartbeatSignature | ((l1.word(heartbeat) + 1) & 0xFFFF));
}

bool is_firmware(const Spec& spec, Extent offsets) {
  if (!spec.wormhole()) return offsets.overlaps(kBlackholeFirmware);
  return offsets.overlaps(kWormholeFirmware) || offsets.overlaps(kWormholeRoutingQueues);
}

}  // namespace devgate::drivers::tenstorrent::model::ethernet
