// Moves bytes between the host and a rank's MRAM, WRAM and IRAM.
#pragma once

#include "client/devices/upmem/rank.h"

namespace devgate::library::upmem {

// For each DPU, the host buffers that map to consecutive bytes of its memory. Spans of ConstBytes
// are written to the DPU, and spans of Bytes are read from it. Only MRAM allows more than one.
template <class Span>
using Lanes = std::array<std::vector<Span>, kSlots>;

// DMA buffers, which the driver can use as they are.
using Buffers = std::vector<std::shared_ptr<Memory>>;

constexpr uint64_t unit_of(int memory) { return memory == DEVGATE_UPMEM_WRAM ? 4 : 8; }

template <class Span>
uint64_t length_of(const std::vector<Span>& lane) {
  uint64_t length = 0;
  for (const Span block : lane) length += block.size();
  return length;
}

// The caller must have checked the ranges.
Status transfer(Rank& rank, int memory, uint64_t offset, const Lanes<ConstBytes>& from,
                const Buffers& buffers);
Status transfer(Rank& rank, int memory, uint64_t offset, const Lanes<Bytes>& to,
                const Buffers& buffers);

}  // namespace devgate::library::upmem
