// An open rank: its control interfaces, its muxes and its threads.
#pragma once

#include "client/core/device.h"
#include "client/core/memory.h"
#include "client/devices/upmem/batch.h"
#include "devgate/upmem.h"

namespace devgate::library::upmem {

struct Chip {
  devgate_upmem_chip shape{};
  uint32_t run_bits = 0;  // threads, and then notify bits
  // The values of DMA control registers 24, E5, E6 and FC, which follow from the chip's clock.
  std::array<uint8_t, 4> timing{};
};

// DPUs 2k and 2k + 1 of an interface change the side of their muxes together.
inline constexpr Slots kEvenRows = 0x00FF'00FF'00FF'00FF;
constexpr Slots partners_of(Slots slots) {
  return (slots & kEvenRows) << kCis | (slots & ~kEvenRows) >> kCis;
}

// The caller must hold `mutex`.
class Rank {
 public:
  explicit Rank(const std::shared_ptr<Connection>& connection)
      : device_{{connection, std::make_shared<Handle>(connection)}} {}

  Status open(const std::string& node);
  const Chip& chip() const { return *chip_; }
  bool can_map_buffers() const { return device_.connection->kind == DEVGATE_TRANSPORT_RING; }
  // Allocates a DMA buffer. This needs no lock.
  Status allocate(uint64_t size, std::shared_ptr<Memory>& buffer);

  Status ioctl(uint32_t request, Bytes argument, std::span<const devgate_nested> nested = {}) const;
  Status run(Batch& batch);
  // Runs words that the application supplied, which may have changed any mux or thread.
  Status run_foreign(Batch& batch);

  // These two also switch the banks of the DPUs' mux partners.
  Status give_mram_to_host(Slots slots);
  Status give_mram_to_dpus(Slots slots);

  Status boot(Slots slots, uint32_t thread);
  Status poll(Slots slots);
  // Returns the state that the last poll found.
  devgate_upmem_state state(size_t slot) const { return states_[slot]; }
  Status stop(Slots slots);

  std::mutex mutex;
  // The staging buffers of MRAM transfers. Each is allocated on first use.
  std::shared_ptr<Memory> shared_staging;
  std::vector<std::byte> private_staging;

 private:
  enum class Side : uint8_t { kHost, kDpu };

  Status reset();
  Status configure();
  Status check_answer(const Batch::Step& step) const;
  Status switch_muxes(Slots slots, Side side);
  Status read_fault(size_t slot);

  devgate_device device_;
  const Chip* chip_ = nullptr;
  std::array<uint8_t, kCis> colours_{};  // of the answer to each interface's last word
  Slots on_host_side_ = 0;               // a mux in neither set is in an unknown state
  Slots on_dpu_side_ = 0;
  Slots may_run_ = 0;
  std::array<devgate_upmem_state, kSlots> states_{};
};

}  // namespace devgate::library::upmem
