// What an address means in each kind of tile, aliases included.
#pragma once

#include <cstdint>

#include "drivers/tenstorrent/model/floorplan.h"

namespace devgate::drivers::tenstorrent::model {

enum class Use : uint8_t {
  kUnmapped,
  kL1,
  kDram,
  kRegisters,
  kNiu0,
  kNiu1,
  kNiuOfRequest,  // on whichever NoC the access came
  kOverlay,
  kHostHangingRegister,
  kCorePrivateRam,
  kController,  // of DRAM or of PCIe
  kArcRam,
  kArcRegisters,
  kArcPeripheral,
  kHostThroughIatu,
  kHost,
};

struct Place {
  Use use = Use::kUnmapped;
  uint64_t offset = 0;  // in whatever `use` names
  uint64_t length = 0;  // the number of bytes that this applies to; never 0

  bool is_memory() const {
    return use == Use::kL1 || use == Use::kDram || use == Use::kArcRam || is_host();
  }
  bool is_host() const { return use == Use::kHost || use == Use::kHostThroughIatu; }
  bool is_niu() const {
    return use == Use::kNiu0 || use == Use::kNiu1 || use == Use::kNiuOfRequest;
  }
};

Place locate(const Spec& spec, TileKind kind, uint64_t address);

// Where the ARC tile shows the ARC processor's own 32-bit addresses.
inline constexpr uint64_t kArcCrossbar = 0x8'0000'0000;
inline constexpr uint64_t kArcRamAddress = 0x1000'0000;
inline constexpr uint64_t kArcRamSize = 512 * kKiB;
inline constexpr uint64_t kArcPeripherals = 0x8000'0000;

}  // namespace devgate::drivers::tenstorrent::model
