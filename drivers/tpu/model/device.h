// One modelled chip, with the driver's entry points. `mode` is how the calling file was opened.
#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

#include "drivers/api/model_host.h"
#include "drivers/api/model_settings.h"
#include "drivers/tpu/model/bar.h"
#include "drivers/tpu/model/dma_engine.h"
#include "drivers/tpu/model/interrupts.h"
#include "drivers/tpu/model/journal.h"
#include "drivers/tpu/model/model.h"
#include "drivers/tpu/model/page_table.h"

namespace devgate::drivers::tpu {

class Device final : private DmaEngine::Bus {
 public:
  Device(Chip chip, ModelHost& host, const ModelFaults& faults);

  SysResult<> open(Access mode);
  void release(Access mode);
  SysResult<int64_t> ioctl(Access mode, uint32_t request, uint64_t argument);
  SysResult<std::vector<Pages>> pages(Access mode, Extent offsets, Access access);

 private:
  SysResult<> dispatch(uint32_t request, uint64_t argument);
  SysResult<> report_table_size(uint64_t argument, uint64_t entries);
  SysResult<> partition_page_table(uint64_t argument);
  SysResult<> map_buffer(uint64_t argument);
  SysResult<> unmap_buffer(uint64_t argument);
  SysResult<std::vector<Pages>> bar0_pages(Extent offsets, Access access);
  SysResult<std::vector<Pages>> bar2_pages(Extent offsets, Access access);
  SysResult<> reset();

  SysResult<> dma(Extent device, Access access, const CopyPiece& copy) override;
  bool is_interrupt_source(uint64_t source) const override { return interrupts_.is_source(source); }
  void interrupt(uint64_t source) override { interrupts_.fire(source); }

  ModelHost& host_;
  ModelFaults faults_;
  std::mutex mutex_;  // guards all below
  uint64_t write_open_count_ = 0;
  Journal journal_;
  Bar bar0_;
  Bar bar2_;
  PageTable page_table_;
  Interrupts interrupts_;
  DmaEngine engine_;  // last, so that its thread ends before what it uses
};

}  // namespace devgate::drivers::tpu
