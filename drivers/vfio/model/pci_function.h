// The hardware below the model of vfio-pci. A family supplies it, and the driver's model is
// generic.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

#include "drivers/api/model_host.h"

namespace devgate::drivers::vfio {

inline constexpr size_t kBars = 6;

// A conventional PCI function with 32-bit memory BARs, which interrupts by MSI-X alone.
struct PciLayout {
  uint16_t vendor = 0;
  uint16_t device = 0;
  uint16_t subsystem_vendor = 0;
  uint16_t subsystem_device = 0;
  uint32_t class_code = 0;
  uint8_t revision = 0;
  std::array<uint32_t, kBars> bar_sizes{};  // each 0, or a power of two of at least a page
  uint32_t msix_vectors = 0;
  uint32_t msix_bar = 0;
  uint32_t msix_table_offset = 0;
  uint32_t msix_pba_offset = 0;
};

// A Recorder is told of each call that reaches the driver, from any thread, even during a reset.
class Recorder : public Interface {
 public:
  virtual void record_ioctl(uint32_t request) = 0;
  virtual void record_mmap() = 0;
  virtual void record_reset() = 0;
  virtual void record_harm() = 0;
  virtual void record_mapped_pages(uint64_t pages) = 0;
};

// What a function can initiate while it holds `mutex()`. DMA and interrupts need bus mastering.
class Upstream : public Interface {
 public:
  virtual std::mutex& mutex() = 0;

  // Passes `copy` the host memory behind `iovas`, in order. On EFAULT it passes none of it.
  virtual SysResult<> dma(Extent iovas, Access access, const CopyPiece& copy) = 0;

  virtual void send_msix(uint32_t vector) = 0;
};

class PciFunction : public Interface {
 public:
  virtual Recorder& recorder() = 0;

  // These two are called with Upstream's mutex held.
  virtual SysResult<DeviceMemory*> bar_memory(size_t bar) = 0;
  // The device is closed: nothing may run until the next `bar_memory`.
  virtual void go_idle() = 0;
};

using MakeFunction = std::function<std::unique_ptr<PciFunction>(Upstream&)>;

}  // namespace devgate::drivers::vfio
