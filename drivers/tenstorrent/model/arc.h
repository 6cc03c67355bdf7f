// The management processor and its firmware: boot state, telemetry and messages.
#pragma once

#include <cstdint>
#include <optional>

#include "drivers/tenstorrent/model/journal.h"
#include "drivers/tenstorrent/model/sparse_memory.h"
#include "drivers/tenstorrent/model/telemetry.h"

namespace devgate::drivers::tenstorrent::model {

class Arc {
 public:
  Arc(const Spec& spec, Journal& journal) : spec_(spec), journal_(journal) {}

  void boot();
  void set_busy(bool busy);

  void access_ram(uint64_t offset, Transfer transfer);
  void access_registers(uint64_t offset, Transfer transfer);

 private:
  void write_register(uint64_t offset, uint32_t value);
  void serve_mailbox();
  void serve_queue(uint64_t queue);

  // The message's result, or nothing if firmware does not know its code.
  std::optional<uint32_t> handle_message(uint32_t code, uint32_t argument);

  const Spec& spec_;
  Journal& journal_;
  SparseMemory ram_;
  SparseMemory registers_;
  Telemetry telemetry_{spec_, ram_};
  uint32_t megahertz_ = 0;
};

}  // namespace devgate::drivers::tenstorrent::model
