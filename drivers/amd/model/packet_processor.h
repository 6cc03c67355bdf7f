// The firmware behind one AQL queue. It completes barriers and cache flushes, and runs no kernel.
#pragma once

#include <array>
#include <cstdint>

#include "drivers/amd/model/events.h"
#include "drivers/amd/model/gpu_vm.h"

namespace devgate::drivers::amd::model {

// What the firmware stores in a queue's queue_inactive_signal.
inline constexpr uint32_t kInvalidCode = 8;
inline constexpr uint32_t kInvalidPacket = 32;
inline constexpr uint32_t kInvalidVendorPacket = 256;

struct Ring {
  uint64_t base = 0;
  uint64_t bytes = 0;  // a power of two
  uint64_t read_pointer = 0;
  uint64_t write_pointer = 0;
};

class PacketProcessor {
 public:
  PacketProcessor(GpuVm& vm, Events& events, const Ring& ring)
      : vm_(&vm), events_(&events), ring_(ring) {}

  const Ring& ring() const { return ring_; }
  void move_ring(uint64_t base, uint64_t bytes);

  // A doorbell holds the index of the last packet. A value below an earlier one changes nothing.
  void note_doorbell(uint64_t value) { end_ = std::max(end_, value + 1); }
  // The write pointer is read only when the scheduler loads the queue.
  GpuResult<> load();

  // Runs until a packet has to wait, and at most once round the queue.
  GpuResult<> run();

  bool has_work() const { return next_ < end_ && error_code_ == 0; }
  uint64_t completed() const { return next_; }
  uint32_t error_code() const { return error_code_; }

 private:
  using Packet = std::array<uint64_t, 8>;

  // Each of these returns whether the packet is finished.
  GpuResult<bool> step();
  GpuResult<bool> execute(const Packet& packet);
  GpuResult<bool> barrier(const Packet& packet, bool needs_all);
  GpuResult<bool> vendor_packet(const Packet& packet);
  GpuResult<bool> stop(uint32_t error_code);

  GpuResult<> change_signal(uint64_t signal, GpuResult<> (GpuVm::*change)(uint64_t, uint64_t),
                            uint64_t operand);

  GpuVm* vm_;
  Events* events_;
  Ring ring_;
  uint64_t next_ = 0;
  uint64_t end_ = 0;
  uint32_t dependencies_met_ = 0;  // a bit for each dependency of the next packet
  uint32_t error_code_ = 0;
};

}  // namespace devgate::drivers::amd::model
