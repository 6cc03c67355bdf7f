// An executor, as a guard sees it: the process that makes one client's calls to a driver.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "drivers/backend.h"

namespace devgate {

// Memory that a sandbox can be given mappings of, which cannot be taken back.
class LentMemory : public Interface {
 public:
  virtual int descriptor() const = 0;
  // Gives the descriptor up, and says whether every other one and every mapping have gone too.
  // It can be asked again.
  virtual bool retire() = 0;
};

// A driver's doorbells can be mapped only by its executor. A sandbox rings a copy in plain memory,
// and a thread there passes each 64-bit store on. It stops when this is destroyed.
class Relay : public Interface {
 public:
  virtual int descriptor() const = 0;
  // Both forget what the sandbox has stored at `offset` so far.
  //
  // A store can overwrite a higher one that has not been passed on. So `write_index`, unless its
  // address is 0, counts the queue's packets, and the last of them is rung too if that is later.
  virtual SysResult<> watch(uint64_t offset, DmaMemory write_index) = 0;
  virtual SysResult<> ignore(uint64_t offset) = 0;
};

class DriverProcess : public Interface {
 public:
  // Maps the worker's `memory` there too.
  virtual SysResult<DmaMemory> reach(DmaMemory memory, Access access) = 0;
  // Takes over a descriptor for memory that the driver gave it.
  virtual SysResult<std::unique_ptr<LentMemory>> take_memory(int number) = 0;
  virtual SysResult<std::unique_ptr<LentMemory>> make_memory(uint64_t size) = 0;
  // Before each ring, 1 is stored in the register at the offset `flush`, if `file` has it.
  virtual SysResult<std::unique_ptr<Relay>> relay(DriverFile& file, Extent doorbells,
                                                  uint64_t flush) = 0;
};

}  // namespace devgate
