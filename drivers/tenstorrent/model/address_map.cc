#include "drivers/tenstorrent/model/address_map.h"

#include <algorithm>
#include <array>
#include <span>

namespace devgate::drivers::tenstorrent::model {
namespace {

// The first region that holds an address decides.
struct Region {
  uint64_t start = 0;
  uint64_t size = 0;
  Use use = Use::kUnmapped;
  uint64_t first_offset = 0;
};

constexpr Region kNiu0{0xFFB2'0000, 64 * kKiB, Use::kNiu0};
constexpr Region kNiu1{0xFFB3'0000, 64 * kKiB, Use::kNiu1};
constexpr Region kOverlay{0xFFB4'0000, 256 * kKiB, Use::kOverlay};
constexpr Region kRegisters{0xFF00'0000, 16 * kMiB, Use::kRegisters, 0xFF00'0000};
constexpr Region kWormholeNiu{0xF'0000'0000, 4 * kGiB, Use::kNiuOfRequest};
constexpr Region kBlackholeNiu{0xFFFF'FFFF'FF00'0000, 16 * kMiB, Use::kNiuOfRequest};

constexpr std::array kWormholeTensix{
    Region{0, kWormholeSpec.tensix_l1_size, Use::kL1},
    Region{0xFFB1'1030, 4, Use::kHostHangingRegister},
    kNiu0,
    kNiu1,
    kOverlay,
    kRegisters,
};
constexpr std::array kWormholeEthernet{
    Region{0, kWormholeSpec.ethernet_l1_size, Use::kL1}, kNiu0, kNiu1, kOverlay, kRegisters,
};
constexpr std::array kWormholeDram{
    Region{0, kWormholeSpec.dram_bank_size, Use::kDram},
    Region{0x1'0008'0000, 192 * kKiB, Use::kNiuOfRequest},
    Region{0x1'0000'0000, kMiB, Use::kController},
    kWormholeNiu,
};
constexpr std::array kWormholePcie{
    Region{kWormholeSpec.iatu_window.start, kWormholeSpec.iatu_window.length(),
           Use::kHostThroughIatu},
    Region{kWormholeSpec.iatu_window.end, 128 * kKiB, Use::kController},
    kWormholeNiu,
};
constexpr std::array kWormholeArc{
    Region{0, kWormholeSpec.dram_bank_size, Use::kDram},  // wired to bank 0
    kWormholeNiu,
};
constexpr std::array kWormholeRouter{
    Region{kNiu0.start, 128 * kKiB, Use::kNiuOfRequest},
    kWormholeNiu,
};

constexpr std::array kBlackholeTensix{
    Region{0, kBlackholeSpec.tensix_l1_size, Use::kL1},
    Region{0xFFB1'4000, 40 * kKiB, Use::kCorePrivateRam},
    kNiu0,
    kNiu1,
    kOverlay,
    kRegisters,
};
constexpr std::array kBlackholeEthernet{
    Region{0, kBlackholeSpec.ethernet_l1_size, Use::kL1}, kNiu0, kNiu1, kOverlay, kRegisters,
};
constexpr std::array kBlackholeDram{
    Region{0, kBlackholeSpec.dram_bank_size, Use::kDram},
    kNiu0,
    kNiu1,
    kOverlay,
    Region{kRegisters.start, kRegisters.size, Use::kController},
    Region{1ULL << 37, 128 * kKiB, Use::kL1},
    Region{1ULL << 40, 4 * kGiB, Use::kController},
};
constexpr std::array kBlackholePcie{
    Region{0, 1ULL << 58, Use::kHost},
    Region{1ULL << 58, 1ULL << 58, Use::kHost},
    Region{2ULL << 58, 1ULL << 58, Use::kHost},
    Region{3ULL << 58, 1ULL << 58, Use::kHost},
    Region{kBlackholeSpec.iatu_window.start, kBlackholeSpec.iatu_window.length(),
           Use::kHostThroughIatu},
    Region{0xF8ULL << 56, 1ULL << 58, Use::kController},
    kBlackholeNiu,
};
constexpr std::array kBlackholeRouter{
    Region{kRegisters.start, kRegisters.size, Use::kNiuOfRequest}};
constexpr std::array kBlackholeOther{kBlackholeNiu};

constexpr std::array kCrossbar{
    Region{kArcRamAddress, kArcRamSize, Use::kArcRam},
    Region{2 * kArcRamAddress, kArcRamSize, Use::kArcRam},
    Region{kArcPeripherals + 0x3'0000, 64 * kKiB, Use::kArcRegisters, 0x3'0000},
    Region{kArcPeripherals + 0x5'0000, 4 * kKiB, Use::kNiu0},
    Region{kArcPeripherals + 0x5'8000, 4 * kKiB, Use::kNiu1},
    Region{kArcPeripherals + 0xB'0000, 4, Use::kArcRegisters, 0xB'0000},
    Region{kArcPeripherals, 2 * kGiB, Use::kArcPeripheral},
};

std::span<const Region> regions_of(const Spec& spec, TileKind kind) {
  const auto either = [&](std::span<const Region> wormhole, std::span<const Region> blackhole) {
    return spec.wormhole() ? wormhole : blackhole;
  };
  switch (kind) {
    case TileKind::kTensix:
      return either(kWormholeTensix, kBlackholeTensix);
    case TileKind::kEthernet:
      return either(kWormholeEthernet, kBlackholeEthernet);
    case TileKind::kDram:
      return either(kWormholeDram, kBlackholeDram);
    case TileKind::kPcie:
      return either(kWormholePcie, kBlackholePcie);
    case TileKind::kArc:
      return either(kWormholeArc, kBlackholeOther);
    case TileKind::kRouter:
      return either(kWormholeRouter, kBlackholeRouter);
    case TileKind::kOther:
      break;
  }
  return kBlackholeOther;
}

// A place ends at the next multiple of 4 GiB at the latest, since aliases begin there.
Place find(std::span<const Region> regions, uint64_t address) {
  uint64_t length = 4 * kGiB - address % (4 * kGiB);
  for (const Region& region : regions) {
    const uint64_t offset = address - region.start;
    if (address < region.start) {
      length = std::min(length, region.start - address);
    } else if (offset < region.size) {
      return {region.use, region.first_offset + offset, std::min(length, region.size - offset)};
    }
  }
  return {Use::kUnmapped, 0, length};
}

}  // namespace

Place locate(const Spec& spec, TileKind kind, uint64_t address) {
  const uint64_t low = address % (4 * kGiB);
  if (kind == TileKind::kArc) {
    const uint64_t base = address - low;
    if (base == kArcCrossbar || (base == 0 && !spec.wormhole())) return find(kCrossbar, low);
  }
  const auto regions = regions_of(spec, kind);
  if (spec.wormhole() && (kind == TileKind::kTensix || kind == TileKind::kEthernet)) {
    return find(regions, low);
  }
  if (!spec.wormhole() && kind == TileKind::kDram) {
    if (const Place alias = find(regions, low); alias.is_niu()) return alias;
  }
  return find(regions, address);
}

}  // namespace devgate::drivers::tenstorrent::model
