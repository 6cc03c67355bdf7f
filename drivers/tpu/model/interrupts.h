// Routing from source registers, through MSI-X vectors, to eventfds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "drivers/api/model_host.h"
#include "drivers/tpu/common/gasket_abi.h"
#include "drivers/tpu/model/journal.h"
#include "drivers/tpu/model/model.h"

namespace devgate::drivers::tpu {

class Interrupts {
 public:
  Interrupts(Chip chip, ModelHost& host, Journal& journal);

  SysResult<> register_interrupt(const gasket_interrupt_mapping& mapping);
  SysResult<> unregister_interrupt(uint64_t interrupt);
  void clear();

  bool is_source(uint64_t reg_offset) const { return find_source(reg_offset).has_value(); }

  // Does nothing if no eventfd is bound to that source's vector.
  void fire(uint64_t reg_offset);

 private:
  struct Source {
    uint64_t reg_offset = 0;
    bool taken = false;              // the driver's record
    std::optional<uint32_t> vector;  // the register's content, which only a reset clears
  };

  struct Vector {
    std::unique_ptr<InterruptLine> line;
    size_t source = 0;  // as in the driver, an unused vector points at the first source
  };

  std::optional<size_t> find_source(uint64_t reg_offset) const;

  ModelHost& host_;
  Journal& journal_;
  std::vector<Source> sources_;
  std::vector<Vector> vectors_;
};

}  // namespace devgate::drivers::tpu
