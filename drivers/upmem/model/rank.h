// Eight chips on one memory bus.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "drivers/api/model_settings.h"
#include "drivers/upmem/common/abi.h"
#include "drivers/upmem/model/control_interface.h"

namespace devgate::drivers::upmem::model {

class Rank {
 public:
  Rank(const Spec& spec, const ModelFaults& faults, Journal& journal);

  void commit(const Commands& words);
  Commands results() const;

  // The pointers must be valid in this process.
  void write(const dpu_transfer_mram& transfer);
  void read(const dpu_transfer_mram& transfer);

  ControlInterface& interface(size_t ci) { return interfaces_.at(ci); }
  uint64_t mram_chunks();

 private:
  Dpu& dpu_in(size_t slot) { return interfaces_[slot % kCis].dpu(slot / kCis); }
  Extent reach_of(const dpu_transfer_mram& transfer);

  ModelFaults faults_;
  Journal& journal_;
  std::vector<ControlInterface> interfaces_;
  bool silent_ = false;
};

}  // namespace devgate::drivers::upmem::model
