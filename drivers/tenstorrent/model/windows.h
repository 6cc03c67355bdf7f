// The windows from the BARs to the NoC, which the driver calls TLBs, and their configurations.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "drivers/tenstorrent/model/floorplan.h"
#include "drivers/tenstorrent/model/journal.h"
#include "drivers/tenstorrent/model/sparse_memory.h"

namespace devgate::drivers::tenstorrent::model {

struct Window {
  uint32_t id = 0;
  Extent offsets;  // in BAR0, or for Blackhole's largest in a BAR4 that follows it
};

struct TlbConfig {
  Destination destination;
  uint64_t address = 0;
  bool linked = false;
};

class Windows {
 public:
  explicit Windows(const Spec& spec);

  const std::vector<Window>& all() const { return windows_; }
  const Window* at(uint64_t offset) const;

  TlbConfig tlb_config_of(const Window& window);
  SysResult<> configure(const Window& window, const tenstorrent_noc_tlb_config& config);
  void access_registers(uint64_t offset, Transfer transfer, Journal& journal);
  void reset() { registers_ = {}; }

 private:
  Extent register_of(uint32_t id) const;

  const Spec& spec_;
  std::vector<Window> windows_;  // by id, which is also by offset
  SparseMemory registers_;
};

}  // namespace devgate::drivers::tenstorrent::model
