// What a unit test can learn from the model that no real GPU offers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

namespace devgate::drivers::amd::model {

enum class Harm : uint8_t {
  kSvm,
  kXnack,
  kDebugger,
  kCheckpoint,
  kSmiEvents,
  kGws,
  kForeignBuffer,
  kForeignVm,
  kEventPageOverrun,
  kWideMmioPage,
  kMappedAddressZero,
  kUnaccountedRenderCall,
  kCount,
};

// A call that reached the driver, whether or not it succeeded.
struct Call {
  enum class Kind : uint8_t { kKfdIoctl, kKfdMmap, kRenderIoctl, kRenderMmap };

  Kind kind = Kind::kKfdIoctl;
  uint64_t process = 0;
  uint32_t nr = 0;                // 0 for an mmap
  std::vector<uint32_t> gpu_ids;  // each one in its argument or offset, or its node's
};

// A write to a register.
struct Store {
  enum class Kind : uint8_t { kDoorbell, kHdpFlush };

  Kind kind = Kind::kDoorbell;
  uint32_t gpu_id = 0;
  uint64_t offset = 0;
  uint64_t value = 0;

  bool operator==(const Store&) const = default;
};

struct QueueRecord {
  uint64_t process = 0;
  uint32_t queue_id = 0;
  uint32_t gpu_id = 0;
  uint32_t type = 0;
  uint32_t percentage = 0;  // 0 makes it inactive
  uint32_t priority = 0;
  std::vector<uint32_t> cu_mask;  // empty until one is set, which means every unit
  bool was_active_unmasked = false;
  uint64_t packets = 0;     // completed
  uint32_t error_code = 0;  // the error that stopped the queue
  bool destroyed = false;
};

// How many calls, stores and destroyed queues are remembered.
inline constexpr size_t kJournalDepth = 4096;

struct Journal {
  std::deque<Call> calls;  // the latest, oldest first
  uint64_t call_count = 0;
  std::vector<Store> stores;  // the latest, oldest first
  uint64_t store_count = 0;
  std::deque<QueueRecord> queues;  // the destroyed ones, then the rest by process and id

  size_t contexts = 0;
  size_t waiters = 0;                // asleep in WAIT_EVENTS
  std::vector<uint64_t> vram_bytes;  // in use, by GPU
  uint64_t gtt_bytes = 0;
  uint64_t userptr_bytes = 0;
  uint64_t vm_faults = 0;
  uint64_t polls = 0;  // rounds of the thread that watches stalled queues

  uint64_t harm_count = 0;
  std::array<uint64_t, static_cast<size_t>(Harm::kCount)> harms{};

  uint64_t count_of(Harm harm) const { return harms.at(static_cast<size_t>(harm)); }

  void record(Harm harm) {
    ++harms.at(static_cast<size_t>(harm));
    ++harm_count;
  }
};

}  // namespace devgate::drivers::amd::model
