// An executor, as a guard sees it: the process that makes one client's calls to a driver.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "drivers/api/backend.h"
#include "drivers/api/device.h"

namespace devgate::drivers {

// Memory that a sandbox can map. Its mappings cannot be revoked.
class ExportedMemory : public Interface {
 public:
  virtual int descriptor() const = 0;
  // Closes the descriptor, and returns whether every other descriptor and mapping of the memory is
  // gone too. It may be called again.
  virtual bool retire() = 0;
};

// Only an executor can map its driver's doorbells. A sandbox writes to a copy in plain memory, and
// a thread in the executor forwards each 64-bit store until the Relay is destroyed.
class Relay : public Interface {
 public:
  virtual int descriptor() const = 0;
  // `watch` and `ignore` both discard what the sandbox has stored at `offset` so far.
  //
  // A store can overwrite a higher value that has not been forwarded yet. So `write_index`, unless
  // its address is 0, counts the queue's packets, and the relay also forwards the last packet's
  // index if that is later.
  virtual SysResult<> watch(uint64_t offset, DmaMemory write_index) = 0;
  virtual SysResult<> ignore(uint64_t offset) = 0;
};

class DriverProcess : public Interface {
 public:
  virtual SysResult<std::unique_ptr<DriverFile>> open(const DeviceNode& node, Access access,
                                                      int flags) = 0;
  // Maps a read-only page of zeros at `address` in the executor, until the result is destroyed.
  // Fails if the executor has something there already.
  virtual SysResult<std::shared_ptr<const void>> map_zero_page(uint64_t address) = 0;
  // Maps the worker's `memory` in the executor too.
  virtual SysResult<DmaMemory> reach(DmaMemory memory, Access access) = 0;
  // Takes ownership of a memory descriptor that the driver gave the executor.
  virtual SysResult<std::unique_ptr<ExportedMemory>> take_memory(int number) = 0;
  virtual SysResult<std::unique_ptr<ExportedMemory>> make_memory(uint64_t size) = 0;
  // Before each doorbell write, 1 is stored in the register at offset `flush`, if there is one.
  virtual SysResult<std::unique_ptr<Relay>> relay(DriverFile& file, Extent doorbells,
                                                  std::optional<uint64_t> flush) = 0;
};

}  // namespace devgate::drivers
