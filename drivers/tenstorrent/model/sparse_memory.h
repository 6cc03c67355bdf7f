// Memory that costs nothing until something other than zeros is stored in it.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "drivers/api/model_host.h"
#include "drivers/tenstorrent/model/transfer.h"

namespace devgate::drivers::tenstorrent::model {

class SparseMemory {
 public:
  void access(uint64_t address, Transfer transfer);
  uint32_t word(uint64_t address);
  void set_word(uint64_t address, uint32_t value);

  // Moves whole pages into memory that a sandbox can map, for good. Offsets are addresses.
  SysResult<std::vector<Pages>> share(ModelHost& host, Extent range);

 private:
  struct Shared {
    Extent range;
    std::unique_ptr<DeviceMemory> memory;
    std::vector<bool> allocated;  // by page, as far as is known

    void access(uint64_t offset, Transfer transfer);
    bool holds_data(uint64_t page) const;
  };

  void access_private(uint64_t address, Transfer transfer);
  void zero_private(Extent range);
  SysResult<> move_to_shared(ModelHost& host, Extent range);

  std::map<uint64_t, std::array<std::byte, kPageSize>> private_;  // by address
  std::map<uint64_t, Shared> shared_;                             // by where they end
};

}  // namespace devgate::drivers::tenstorrent::model
