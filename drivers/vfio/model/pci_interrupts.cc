#include "drivers/vfio/model/pci_interrupts.h"

#include <span>

#include "drivers/vfio/model/argument.h"

namespace devgate::drivers::vfio {
namespace {

template <class Element>
SysResult<std::vector<int32_t>> copy_in_data(ModelHost& host, uint64_t argument,
                                             const IrqSet& header) {
  std::vector<Element> data(header.count);
  const auto bytes = std::as_writable_bytes(std::span(data));
  if (header.argsz - sizeof(header) < bytes.size()) return fail(EINVAL);
  if (!bytes.empty()) TRY(host.copy_from_user(bytes, argument + sizeof(header)));
  return std::vector<int32_t>(data.begin(), data.end());
}

SysResult<std::vector<int32_t>> values_of(ModelHost& host, uint64_t argument,
                                          const IrqSet& header) {
  switch (header.flags & VFIO_IRQ_SET_DATA_TYPE_MASK) {
    case VFIO_IRQ_SET_DATA_NONE:
      return std::vector<int32_t>(header.count, 1);
    case VFIO_IRQ_SET_DATA_BOOL:
      return copy_in_data<uint8_t>(host, argument, header);
    case VFIO_IRQ_SET_DATA_EVENTFD:
      return copy_in_data<int32_t>(host, argument, header);
    default:
      return fail(EINVAL);
  }
}

}  // namespace

SysResult<> PciInterrupts::get_irq_info(uint64_t argument) const {
  auto info = TRY(copy_in_argsz<vfio_irq_info>(host_, argument));
  // Only PCI Express reports errors.
  if (info.index >= VFIO_PCI_NUM_IRQS || info.index == VFIO_PCI_ERR_IRQ_INDEX) return fail(EINVAL);
  info.count = irq_count(info.index);
  info.flags = VFIO_IRQ_INFO_EVENTFD;
  if (info.index == VFIO_PCI_INTX_IRQ_INDEX) {
    info.flags |= VFIO_IRQ_INFO_MASKABLE | VFIO_IRQ_INFO_AUTOMASKED;
  } else if (info.index != VFIO_PCI_MSIX_IRQ_INDEX) {
    info.flags |= VFIO_IRQ_INFO_NORESIZE;
  }
  return copy_out(host_, argument, info);
}

SysResult<> PciInterrupts::set_irqs(uint64_t argument, bool awake) {
  constexpr uint32_t kKnownFlags = VFIO_IRQ_SET_DATA_TYPE_MASK | VFIO_IRQ_SET_ACTION_TYPE_MASK;
  const auto header = TRY(copy_in_argsz<IrqSet>(host_, argument));
  const uint32_t count = irq_count(header.index);
  if ((header.flags & ~kKnownFlags) != 0) return fail(EINVAL);
  if (header.start >= count || header.count > count - header.start) return fail(EINVAL);

  const Set set{.data_type = header.flags & VFIO_IRQ_SET_DATA_TYPE_MASK,
                .start = header.start,
                .values = TRY(values_of(host_, argument, header))};
  // Only INTx can be masked.
  if ((header.flags & VFIO_IRQ_SET_ACTION_TYPE_MASK) != VFIO_IRQ_SET_ACTION_TRIGGER) {
    return fail(ENOTTY);
  }
  if (header.index == VFIO_PCI_REQ_IRQ_INDEX) return set_request_trigger(set);
  return set_msix_trigger(set, awake);
}

void PciInterrupts::signal_msix(uint32_t vector) {
  if (msix_.at(vector)) msix_[vector]->signal();
}

void PciInterrupts::clear() {
  disable_msix();
  request_.reset();
}

uint32_t PciInterrupts::irq_count(uint32_t index) const {
  if (index == VFIO_PCI_MSIX_IRQ_INDEX) return static_cast<uint32_t>(msix_.size());
  return index == VFIO_PCI_REQ_IRQ_INDEX ? 1 : 0;
}

SysResult<> PciInterrupts::set_msix_trigger(const Set& set, bool awake) {
  if (set.data_type == VFIO_IRQ_SET_DATA_EVENTFD) {
    if (!msix_enabled_ && set.start == 0 && set.values.empty()) return fail(ERANGE);
    if (!msix_enabled_ && !awake) return fail(EINVAL);
    TRY(bind_msix(set));
    msix_enabled_ = true;
    return {};
  }
  if (!msix_enabled_) return fail(EINVAL);
  if (set.data_type == VFIO_IRQ_SET_DATA_NONE && set.values.empty()) disable_msix();
  for (uint32_t i = 0; i < set.values.size(); ++i) {
    if (set.values[i] != 0) signal_msix(set.start + i);
  }
  return {};
}

// A bad descriptor leaves its vector unbound, and those before it in the same call.
SysResult<> PciInterrupts::bind_msix(const Set& set) {
  const auto lines = std::span(msix_).subspan(set.start, set.values.size());
  for (size_t i = 0; i < lines.size(); ++i) {
    lines[i].reset();
    if (set.values[i] < 0) continue;
    auto line = host_.eventfd_ctx_fdget(set.values[i]);
    if (!line) {
      for (auto& bound : lines.first(i)) bound.reset();
      return fail(line.error().value);
    }
    lines[i] = std::move(*line);
  }
  return {};
}

SysResult<> PciInterrupts::set_request_trigger(const Set& set) {
  const bool no_data = set.data_type == VFIO_IRQ_SET_DATA_NONE;
  if (no_data ? !request_ : set.values.empty()) return fail(EINVAL);

  const int32_t value = set.values.empty() ? -1 : set.values.front();
  if (value == -1) {
    request_.reset();
  } else if (set.data_type == VFIO_IRQ_SET_DATA_EVENTFD) {
    if (value < 0) return fail(EINVAL);
    request_ = TRY(host_.eventfd_ctx_fdget(value));
  } else if (value != 0 && request_) {
    request_->signal();
  }
  return {};
}

void PciInterrupts::disable_msix() {
  for (auto& line : msix_) line.reset();
  msix_enabled_ = false;
}

}  // namespace devgate::drivers::vfio
