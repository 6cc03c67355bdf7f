// A device's eventfds: one for each MSI-X vector, and one by which the host requests the device
// back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "drivers/api/model_host.h"

namespace devgate::drivers::vfio {

class PciInterrupts {
 public:
  PciInterrupts(ModelHost& host, uint32_t msix_vectors) : host_(host), msix_(msix_vectors) {}

  SysResult<> get_irq_info(uint64_t argument) const;
  // MSI-X can be enabled only while the function is `awake`, in D0.
  SysResult<> set_irqs(uint64_t argument, bool awake);

  bool msix_enabled() const { return msix_enabled_; }

  // Does nothing if that vector has no eventfd.
  void signal_msix(uint32_t vector);

  void clear();

 private:
  // A checked VFIO_DEVICE_SET_IRQS.
  struct Set {
    uint32_t data_type = 0;
    uint32_t start = 0;
    // For each interrupt from `start` on: its descriptor, or else whether to fire it.
    std::vector<int32_t> values;
  };

  uint32_t irq_count(uint32_t index) const;
  SysResult<> set_msix_trigger(const Set& set, bool awake);
  SysResult<> bind_msix(const Set& set);
  SysResult<> set_request_trigger(const Set& set);
  void disable_msix();

  ModelHost& host_;
  bool msix_enabled_ = false;
  std::vector<std::unique_ptr<InterruptLine>> msix_;
  std::unique_ptr<InterruptLine> request_;
};

}  // namespace devgate::drivers::vfio
