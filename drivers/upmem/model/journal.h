// What a unit test can learn from the model that no real rank offers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace devgate::drivers::upmem::model {

enum class Harm : uint8_t {
  kNone,
  kMramOutOfRange,
  kUnalignedRange,
  kUnalignedPointer,
  kNullLaneWritten,
  kFrameWithoutStructure,
  kUnknownCommand,
  kIdOutOfRange,
  kThreadOutOfRange,
  kIramOutOfRange,
  kWramOutOfRange,
  kMicrocontrollerWord,
  kClock,
  kThermal,
  kCarousel,
  kBitOrder,
  kRepair,
  kDramTiming,
  kDebugMode,
  kConcurrentIoctls,
  kCount,
};

struct Journal {
  uint64_t ioctls = 0;
  uint64_t commits = 0;
  uint64_t updates = 0;
  uint64_t transfers = 0;
  uint64_t resets = 0;       // once for a COMMIT or a close, however many chips it resets
  uint64_t mram_chunks = 0;  // now allocated
  uint64_t harm_count = 0;
  Harm last_harm = Harm::kNone;
  std::array<uint64_t, static_cast<size_t>(Harm::kCount)> harms{};

  uint64_t count_of(Harm harm) const { return harms.at(static_cast<size_t>(harm)); }

  void record(Harm harm) {
    ++harms.at(static_cast<size_t>(harm));
    ++harm_count;
    last_harm = harm;
  }

  bool record_unless(bool harmless, Harm harm) {
    if (!harmless) record(harm);
    return harmless;
  }
};

}  // namespace devgate::drivers::upmem::model
