// The PCI function that models a v5e or later. Only its vendor and device IDs are a real TPU's.
#include <array>
#include <memory>

#include "drivers/tpu/model/dma_engine.h"
#include "drivers/tpu/model/journal.h"
#include "drivers/tpu/model/model.h"
#include "drivers/tpu/model/model_registers.h"
#include "drivers/vfio/model/model.h"

namespace devgate::drivers::tpu {
namespace {

constexpr size_t kJournalBar = 0;
constexpr size_t kEngineBar = 2;

constexpr vfio::PciLayout kLayout{.vendor = 0x1ae0,
                                  .subsystem_vendor = 0x1ae0,
                                  .subsystem_device = 0x00f2,
                                  .class_code = 0x12'0000,
                                  .revision = 1,
                                  .bar_sizes = {1 << 20, 0, 16 << 20, 0, 64 << 10, 0},
                                  .msix_vectors = 64,
                                  .msix_bar = 4,
                                  .msix_table_offset = 0,
                                  .msix_pba_offset = 0x8000};
static_assert(dma::kChipMemory + dma::kChipMemorySize <= kLayout.bar_sizes[kEngineBar]);

class JournalRecorder final : public vfio::Recorder {
 public:
  explicit JournalRecorder(Journal& journal) : journal_(journal) {}

  void record_ioctl(uint32_t request) override {
    journal_.count(journal::kIoctlCount);
    journal_.set(journal::kLastRequest, request);
  }
  void record_mmap() override { journal_.count(journal::kPagesCount); }
  void record_reset() override { journal_.count(journal::kResetCount); }
  void record_harm() override { journal_.count(journal::kHarmCount); }
  void record_mapped_pages(uint64_t pages) override { journal_.set(journal::kMappedPages, pages); }

 private:
  Journal& journal_;
};

class UpstreamBus final : public DmaEngine::Bus {
 public:
  explicit UpstreamBus(vfio::Upstream& upstream) : upstream_(upstream) {}

  SysResult<> dma(Extent device, Access access, const CopyPiece& copy) override {
    return upstream_.dma(device, access, copy);
  }
  bool is_interrupt_source(uint64_t source) const override {
    return dma::msix_source(0) <= source && source < dma::msix_source(kLayout.msix_vectors);
  }
  void interrupt(uint64_t source) override {
    upstream_.send_msix(static_cast<uint32_t>(source - dma::msix_source(0)));
  }

 private:
  vfio::Upstream& upstream_;
};

class Function final : public vfio::PciFunction {
 public:
  Function(ModelHost& host, vfio::Upstream& upstream)
      : host_(host), recorder_(journal_), bus_(upstream), engine_(upstream.mutex(), bus_) {}

  vfio::Recorder& recorder() override { return recorder_; }

  SysResult<DeviceMemory*> bar_memory(size_t bar) override {
    auto& memory = bars_.at(bar);
    if (!memory) {
      memory = TRY(host_.allocate(kLayout.bar_sizes.at(bar), kReadWrite));
      if (bar == kJournalBar) journal_.show_in(memory->words());
    }
    if (bar == kEngineBar) TRY(engine_.start(*memory, *memory, dma::kChipMemory));
    return memory.get();
  }

  void go_idle() override { engine_.stop(); }

 private:
  ModelHost& host_;
  std::array<std::unique_ptr<DeviceMemory>, vfio::kBars> bars_;  // null until first used
  Journal journal_;
  JournalRecorder recorder_;
  UpstreamBus bus_;
  DmaEngine engine_;  // last, so that its thread ends before what it uses
};

}  // namespace

std::unique_ptr<Backend> make_vfio_model(uint16_t device_id, ModelHost& host,
                                         const ModelSettings& settings) {
  vfio::PciLayout layout = kLayout;
  layout.device = device_id;
  const auto make_function = [&host](vfio::Upstream& upstream) {
    return std::make_unique<Function>(host, upstream);
  };
  return vfio::make_model(layout, make_function, host, settings);
}

}  // namespace devgate::drivers::tpu
