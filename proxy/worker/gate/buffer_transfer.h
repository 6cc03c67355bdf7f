// Moves a request's BufferArray between the caller and the driver. The driver sees only aligned
// memory of the worker's, and the worker needs little of it however long the buffers are.
#pragma once

#include <optional>
#include <vector>

#include "proxy/worker/gate/request.h"

namespace devgate::gate {

class BufferTransfer {
 public:
  // Checks that each buffer starts and ends in the caller's memory, and replaces each address in
  // `forwarded` with kNoBuffer or kCallersBuffer.
  static Checked<BufferTransfer> plan(const policy::BufferArray& array,
                                      std::span<const std::byte> given,
                                      std::span<std::byte> forwarded, Caller& caller);

  // Calls the driver once for each piece. A failure does not undo the earlier pieces.
  Checked<> run(drivers::DriverFile& driver, uint32_t request, std::span<std::byte> forwarded,
                Caller& caller) const;

 private:
  struct Buffer {
    uint64_t address = 0;                      // in the caller's memory
    std::optional<drivers::DmaMemory> shared;  // set if the buffer needs no copy
    std::vector<size_t> slots;                 // several, for a broadcast
  };

  class Staging;

  explicit BufferTransfer(const policy::BufferArray& array) : array_(&array) {}
  Checked<> add(size_t slot, uint64_t address, Caller& caller);
  // `part` counts from the start of each buffer.
  void set_addresses(Extent part, Staging& staging, std::span<std::byte> forwarded) const;
  Checked<> copy(Extent part, Staging& staging, Caller& caller) const;

  const policy::BufferArray* array_;
  Extent device_range_;
  std::vector<Buffer> buffers_;
};

}  // namespace devgate::gate
