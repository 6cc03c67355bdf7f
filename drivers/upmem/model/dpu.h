// One DPU's memories and registers. A soft reset changes only its group.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "drivers/upmem/model/mram.h"
#include "drivers/upmem/model/threads.h"

namespace devgate::drivers::upmem::model {

// WRAM or IRAM, held only as far as the last cell that was given something other than zero.
template <class Cell>
class Sram {
 public:
  Cell load(size_t index) const { return index < cells_.size() ? cells_[index] : 0; }

  void store(size_t index, Cell value) {
    if (index >= cells_.size()) {
      if (value == 0) return;
      cells_.resize(index + 1);
    }
    cells_[index] = value;
  }

 private:
  std::vector<Cell> cells_;
};

// Whether the host or the DPU has the MRAM bank. DMA control registers 80, 82 and 84 are set for
// the DPU.
struct Mux {
  bool bank = true;
  bool write = true;
  bool refresh = true;

  bool on_dpu_side() const { return bank && write && refresh; }
  bool on_host_side() const { return !bank && !write && !refresh; }
};

struct Dpu {
  Sram<uint32_t> wram;
  Sram<uint64_t> iram;
  Threads threads;
  uint64_t notify_bits = 0;  // by run-bit index
  uint8_t group = 0;
  uint8_t pc_mode = 0;
  bool stack_up = false;
  uint8_t read_back_selector = 0;
  Mux mux;
  Mram mram;
};

}  // namespace devgate::drivers::upmem::model
