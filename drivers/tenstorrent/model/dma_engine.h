// The PCIe controller's DMA engines, at the start of BAR2. A transfer is done when its doorbell's
// store returns.
#pragma once

#include <cstdint>
#include <functional>

#include "drivers/tenstorrent/model/host_bus.h"

namespace devgate::drivers::tenstorrent::model {

class DmaEngine {
 public:
  // The chip's end of a transfer is an offset in BAR0.
  using ChipSide = std::function<void(uint64_t, Transfer)>;

  DmaEngine(const Spec& spec, Journal& journal, HostBus& bus, ChipSide chip_side)
      : spec_(spec), journal_(journal), bus_(bus), chip_side_(std::move(chip_side)) {}

  void access_registers(uint64_t offset, Transfer transfer);
  void reset() { registers_ = {}; }

 private:
  // Where a channel's size, source and destination lie, in that order, and how it reports.
  struct Job {
    bool to_host = false;
    bool linked_list = false;
    uint64_t size_register = 0;
    bool reports = false;
    uint64_t report_address = 0;
    uint32_t report = 0;
  };

  std::optional<Job> wormhole_job(uint64_t offset, uint32_t value);
  std::optional<Job> blackhole_job(uint64_t offset, uint32_t value);
  void run(const Job& job);
  uint64_t pair(uint64_t offset);

  const Spec& spec_;
  Journal& journal_;
  HostBus& bus_;
  ChipSide chip_side_;
  SparseMemory registers_;
};

}  // namespace devgate::drivers::tenstorrent::model
