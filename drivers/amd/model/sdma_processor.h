// The copy engine behind one SDMA queue. It makes linear copies, and the waits and signals around
// them.
#pragma once

#include <array>
#include <cstdint>

#include "drivers/amd/model/ring_processor.h"

namespace devgate::drivers::amd::model {

class SdmaProcessor final : public RingProcessor {
 public:
  using RingProcessor::RingProcessor;

  // A doorbell holds the write pointer.
  void note_doorbell(uint64_t value) override { extend_to(value); }
  GpuResult<> run() override;

 private:
  using Packet = std::array<uint32_t, 8>;

  // Reads the next packet's first words, which may go on at the ring's start.
  GpuResult<Packet> fetch(size_t words);
  // Each of these returns whether the packet is finished.
  GpuResult<bool> step();
  GpuResult<bool> execute(const Packet& packet);
  GpuResult<bool> poll(const Packet& packet);
};

}  // namespace devgate::drivers::amd::model
