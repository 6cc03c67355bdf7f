// The firmware behind one AQL queue. It completes barriers and cache flushes, and runs no kernel.
#pragma once

#include <array>
#include <cstdint>

#include "drivers/amd/model/ring_processor.h"

namespace devgate::drivers::amd::model {

class PacketProcessor final : public RingProcessor {
 public:
  using RingProcessor::RingProcessor;

  // A doorbell holds the index of the last packet.
  void note_doorbell(uint64_t value) override { extend_to(value + 1); }
  GpuResult<> run() override;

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

  uint32_t dependencies_met_ = 0;  // a bit for each dependency of the next packet
};

}  // namespace devgate::drivers::amd::model
