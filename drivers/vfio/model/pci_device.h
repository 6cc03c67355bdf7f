// vfio-pci, bound to one function: what a device's file does.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "drivers/api/model_settings.h"
#include "drivers/vfio/model/container.h"
#include "drivers/vfio/model/pci_config.h"
#include "drivers/vfio/model/pci_function.h"
#include "drivers/vfio/model/pci_interrupts.h"

namespace devgate::drivers::vfio {

// Locks are taken in the order group, device, container. A reset holds no container's lock.
class PciDevice final : private Upstream {
 public:
  PciDevice(const PciLayout& layout, const MakeFunction& make_function, ModelHost& host,
            ModelSettings settings);

  const std::string& pci_address() const { return settings_.pci_address; }
  Recorder& recorder() const { return function_->recorder(); }

  // The device's group can have only one open file at a time.
  bool claim() { return !claimed_.exchange(true); }
  void unclaim() { claimed_ = false; }

  // These run at the first open and the last close. `container` must stay alive between them.
  void enable(const Container& container);
  void disable();

  SysResult<> ioctl(uint32_t request, uint64_t argument);
  SysResult<Pages> pages(Extent offsets);
  SysResult<size_t> read(uint64_t offset, std::span<std::byte> data);
  SysResult<size_t> write(uint64_t offset, std::span<const std::byte> data);

 private:
  std::mutex& mutex() override { return mutex_; }
  SysResult<> dma(Extent iovas, Access access, const CopyPiece& copy) override;
  void send_msix(uint32_t vector) override;

  SysResult<> get_info(uint64_t argument) const;
  SysResult<> get_region_info(uint64_t argument) const;
  SysResult<> set_irqs(uint64_t argument);
  SysResult<> reset();
  SysResult<> hot_reset(uint64_t argument);
  SysResult<> write_config(uint64_t offset, std::span<const std::byte> data);

  uint64_t bar_size(uint64_t region) const;
  template <class Visit>
  SysResult<size_t> visit_bar(uint64_t offset, size_t length, Visit visit);

  ModelHost& host_;
  PciLayout layout_;
  ModelSettings settings_;
  std::atomic<bool> claimed_ = false;
  std::mutex mutex_;  // guards all below
  const Container* container_ = nullptr;
  PciConfig config_;
  PciInterrupts interrupts_;
  std::unique_ptr<PciFunction> function_;  // last, so that its threads end before what they use
};

}  // namespace devgate::drivers::vfio
