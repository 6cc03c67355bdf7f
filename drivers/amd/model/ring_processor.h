// What the firmware behind every kind of queue has in common: a ring, and its place in that.
#pragma once

#include <algorithm>
#include <cstdint>

#include "drivers/amd/model/events.h"
#include "drivers/amd/model/gpu_vm.h"

namespace devgate::drivers::amd::model {

// What the firmware stores in an AQL queue's queue_inactive_signal.
inline constexpr uint32_t kInvalidCode = 8;
inline constexpr uint32_t kInvalidPacket = 32;
inline constexpr uint32_t kInvalidVendorPacket = 256;

struct Ring {
  uint64_t base = 0;
  uint64_t bytes = 0;  // a power of two
  uint64_t read_pointer = 0;
  uint64_t write_pointer = 0;
};

// An AQL queue's pointers count packets, and an SDMA queue's count bytes. Neither wraps.
class RingProcessor : public Interface {
 public:
  RingProcessor(GpuVm& vm, Events& events, const Ring& ring)
      : vm_(&vm), events_(&events), ring_(ring) {}

  const Ring& ring() const { return ring_; }
  void move_ring(uint64_t base, uint64_t bytes) {
    ring_.base = base;
    ring_.bytes = bytes;
  }

  // A value below an earlier one changes nothing.
  virtual void note_doorbell(uint64_t value) = 0;
  // The write pointer is read only when the scheduler loads the queue.
  GpuResult<> load() {
    extend_to(TRY(vm_->load(ring_.write_pointer)));
    return {};
  }

  // Runs until a packet has to wait, and at most once round the queue.
  virtual GpuResult<> run() = 0;

  bool has_work() const { return next_ < end_ && error_code_ == 0; }
  uint64_t completed() const { return next_; }
  uint32_t error_code() const { return error_code_; }

 protected:
  GpuVm& vm() const { return *vm_; }
  Events& events() const { return *events_; }
  void extend_to(uint64_t end) { end_ = std::max(end_, end); }
  void halt(uint32_t error_code) { error_code_ = error_code; }
  GpuResult<> advance(uint64_t count) { return vm_->store(ring_.read_pointer, next_ += count); }

 private:
  GpuVm* vm_;
  Events* events_;
  Ring ring_;
  uint64_t next_ = 0;
  uint64_t end_ = 0;
  uint32_t error_code_ = 0;
};

constexpr uint64_t bits(uint64_t word, int first, int count) {
  return (word >> first) & ((uint64_t{1} << count) - 1);
}

}  // namespace devgate::drivers::amd::model
