#include "tests/programs/differential/older_kernel.h"

#include <algorithm>
#include <cerrno>

#include "drivers/vfio/vfio_abi.h"
#include "policy/base/cast.h"

namespace devgate::differential {
namespace {

constexpr uint32_t kEnable = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER;
constexpr uint32_t kDisable = VFIO_IRQ_SET_DATA_NONE | VFIO_IRQ_SET_ACTION_TRIGGER;

Outcome with_error(Outcome model, int error) {
  model.error = error;
  model.signals = {};
  return model;
}

// Both info structs end with cap_offset, which is written whole or not at all.
Outcome without_padding(const Call& call, Outcome model) {
  const size_t written = word_at(call.bytes, 0) >= 20 ? 20 : 16;
  std::copy_n(&call.bytes.at(written), 24 - written, &model.bytes.at(written));
  return model;
}

// The count of free entries takes 12 bytes, not 16, so what follows it comes 4 bytes sooner.
bool has_unaligned_capabilities(const Call& call, const Outcome& kernel, const Outcome& model) {
  constexpr uint32_t kNeeded = 116;
  constexpr uint32_t kCount = 56;
  constexpr uint32_t kRanges = kCount + 12;
  const uint32_t argsz = word_at(call.bytes, 0);
  Outcome expected = without_padding(call, model);
  if (argsz < kNeeded) {
    put_word(expected.bytes, 0, kNeeded);
  } else if (argsz < kNeeded + 4) {  // room for the kernel's chain, but the model shows none
    put_word(expected.bytes, 0, argsz);
    std::copy_n(&kernel.bytes.at(16), kNeeded - 16, &expected.bytes.at(16));
  } else {
    put_word(expected.bytes, kCount + 4, kRanges);
    std::copy_n(&model.bytes.at(kRanges + 4), kNeeded - kRanges, &expected.bytes.at(kRanges));
    put_word(expected.bytes, kNeeded, word_at(call.bytes, kNeeded));
  }
  return kernel == expected;
}

Outcome with_noresize(Outcome model) {
  put_word(model.bytes, 4, word_at(model.bytes, 4) | VFIO_IRQ_INFO_NORESIZE);
  return model;
}

std::optional<drivers::vfio::IrqSet> msix_request(const Call& call) {
  if (call.kind != "DEVICE_SET_IRQS" || call.bytes.empty()) return std::nullopt;
  drivers::vfio::IrqSet set{};
  std::memcpy(&set, call.bytes.data(), sizeof(set));
  if (set.index != VFIO_PCI_MSIX_IRQ_INDEX) return std::nullopt;
  return set;
}

// One below -1, which unbinds.
bool gives_request_irq_a_negative(const Call& call) {
  return call.kind == "DEVICE_SET_IRQS" && word_at(call.bytes, 4) == kEnable &&
         word_at(call.bytes, 8) == VFIO_PCI_REQ_IRQ_INDEX && call.references.empty() &&
         low_int(word_at(call.bytes, 20)) < -1;
}

Call disable_msix(Slot slot) {
  const drivers::vfio::IrqSet set{sizeof(set), kDisable, VFIO_PCI_MSIX_IRQ_INDEX, 0, 0};
  const auto bytes = bytes_of(set);
  return {.kind = "DEVICE_SET_IRQS",
          .slot = slot,
          .request = VFIO_DEVICE_SET_IRQS,
          .bytes = {bytes.begin(), bytes.end()}};
}

}  // namespace

std::optional<Difference> OlderKernel::explain(const Call& call, const Outcome& kernel,
                                               const Outcome& model) const {
  const bool succeeded = model.error == 0;
  if (call.kind == "IOMMU_GET_INFO" && succeeded &&
      has_unaligned_capabilities(call, kernel, model)) {
    return Difference{"unaligned-capabilities"};
  }
  if (call.kind == "DEVICE_GET_INFO" && succeeded && kernel == without_padding(call, model)) {
    return Difference{"unpadded-device-info"};
  }
  if (call.kind == "GROUP_SET_CONTAINER" && model.error == EBADFD &&
      kernel == with_error(model, EINVAL)) {
    return Difference{"no-ebadfd"};
  }
  if (call.kind == "DEVICE_PCI_HOT_RESET" && model.error == EINVAL && word_at(call.bytes, 8) == 0 &&
      kernel == with_error(model, ENODEV)) {
    return Difference{"hot-reset-counts-last"};
  }
  if (call.kind == "DEVICE_GET_IRQ_INFO" && succeeded &&
      word_at(call.bytes, 8) == VFIO_PCI_MSIX_IRQ_INDEX && kernel == with_noresize(model)) {
    return Difference{"msix-noresize"};
  }
  if (gives_request_irq_a_negative(call) && model.error == EINVAL &&
      kernel == with_error(model, 0)) {
    return Difference{"request-irq-ignores-negatives"};
  }
  if (exceeds_vectors(call) && kernel == with_error(model, EINVAL)) {
    if (msix_request(call)->flags != kEnable) return Difference{"msix-cannot-grow"};
    return Difference{"msix-cannot-grow", disable_msix(call.slot)};
  }
  return std::nullopt;
}

void OlderKernel::observe(const Call& call, const Outcome& kernel, bool device_is_open) {
  if (!device_is_open) vectors_ = 0;
  const auto set = msix_request(call);
  if (!set || kernel.error != 0) return;
  if (set->flags == kEnable && vectors_ == 0) vectors_ = set->start + set->count;
  if (set->flags == kDisable && set->count == 0) vectors_ = 0;
}

bool OlderKernel::exceeds_vectors(const Call& call) const {
  const auto set = msix_request(call);
  if (!set) return false;
  if (vectors_ == 0) return set->flags == kEnable && set->count == 0;
  return set->start >= vectors_ || set->start + set->count > vectors_;
}

}  // namespace devgate::differential
