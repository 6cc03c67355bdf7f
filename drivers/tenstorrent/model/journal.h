// What a test can learn from the model, and do to it, that no real card offers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace devgate::drivers::tenstorrent::model {

enum class Harm : uint64_t {
  kNone,
  kZeroLengthRequest,
  kOverlongRequest,
  kMisalignedRequest,
  kRequestOutsideMemory,
  kUnsafeRequest,
  kFusedTile,
  kMissingTile,
  kStoppedTile,
  kUnmappedAddress,
  kHostHangingRegister,
  kCorePrivateRam,
  kArcPeripheral,
  kControllerRegister,
  kOverlay,
  kClockStop,
  kNiuConfiguration,
  kMulticastRead,
  kLinkedWindow,
  kDmaOutsidePinnedMemory,
  kBadDmaTransfer,
  kKernelWindow,
  kIatuStore,
  kDangerousMessage,
  kFirmwareMemory,
  kPeerBar,
  kCount,
};

// The journal is read-only at kJournalOffset in BAR0, and can be read even while the chip hangs.
struct Journal {
  uint64_t ioctls = 0;
  uint64_t noc_reads = 0;  // accesses through a window, whatever their length
  uint64_t noc_writes = 0;
  uint64_t niu_requests = 0;
  uint64_t harm_count = 0;
  Harm last_harm = Harm::kNone;
  uint64_t resets = 0;
  uint64_t core_releases = 0;
  uint64_t hung = 0;
  uint64_t dma_transfers = 0;
  uint64_t arc_messages = 0;
  std::array<uint64_t, static_cast<size_t>(Harm::kCount)> harms{};

  uint64_t count_of(Harm harm) const { return harms.at(static_cast<size_t>(harm)); }

  void record(Harm harm) {
    ++harms.at(static_cast<size_t>(harm));
    ++harm_count;
    last_harm = harm;
  }

  void record_hang(Harm harm) {
    record(harm);
    hung = 1;
  }
};

inline constexpr uint64_t kJournalOffset = 0x1FDF'0000;

// Releasing a core hangs the chip if this is the first word of its tile's L1.
inline constexpr uint32_t kHangingProgram = 0xDEAD'C0DE;

}  // namespace devgate::drivers::tenstorrent::model
