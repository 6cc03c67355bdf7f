#include "drivers/vfio/model/pci_config.h"

#include <linux/pci_regs.h>

#include <algorithm>
#include <cerrno>

namespace devgate::drivers::vfio {
namespace {

constexpr uint8_t kPower = 0x40;
constexpr uint8_t kMsix = 0x50;
constexpr size_t kPowerControl = kPower + PCI_PM_CTRL;
constexpr uint8_t kD0 = 0;
constexpr uint8_t kD3Hot = 3;

bool fits(uint64_t offset, size_t length) {
  const auto range = Extent::of(offset, length);
  return range && range->end <= PciConfig::kSize;
}

}  // namespace

template <class T>
void PciConfig::define(size_t offset, T value, T writable) {
  for (size_t i = 0; i < sizeof(T); ++i) {
    bytes_.at(offset + i) = static_cast<uint8_t>(value >> (8 * i));
    writable_.at(offset + i) = static_cast<uint8_t>(writable >> (8 * i));
  }
}

PciConfig::PciConfig(const PciLayout& layout) {
  define(PCI_VENDOR_ID, layout.vendor);
  define(PCI_DEVICE_ID, layout.device);
  define<uint16_t>(PCI_COMMAND, PCI_COMMAND_MEMORY,
                   PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_INTX_DISABLE);
  define<uint16_t>(PCI_STATUS, PCI_STATUS_CAP_LIST);
  define(PCI_CLASS_REVISION, (layout.class_code << 8) | layout.revision);
  // Writes reach only a shadow, which keeps the bits that a BAR of that size has.
  for (size_t bar = 0; bar < kBars; ++bar) {
    define<uint32_t>(PCI_BASE_ADDRESS_0 + (4 * bar), 0, ~(layout.bar_sizes.at(bar) - 1));
  }
  define(PCI_SUBSYSTEM_VENDOR_ID, layout.subsystem_vendor);
  define(PCI_SUBSYSTEM_ID, layout.subsystem_device);
  define(PCI_CAPABILITY_LIST, kPower);
  define<uint8_t>(PCI_INTERRUPT_LINE, 0, 0xff);

  define<uint8_t>(kMsix + PCI_CAP_LIST_ID, PCI_CAP_ID_MSIX);
  define(kMsix + PCI_MSIX_FLAGS, static_cast<uint16_t>(layout.msix_vectors - 1));
  define(kMsix + PCI_MSIX_TABLE, layout.msix_table_offset | layout.msix_bar);
  define(kMsix + PCI_MSIX_PBA, layout.msix_pba_offset | layout.msix_bar);

  define<uint8_t>(kPower + PCI_CAP_LIST_ID, PCI_CAP_ID_PM);
  define(kPower + PCI_CAP_LIST_NEXT, kMsix);
  define<uint16_t>(kPower + PCI_PM_PMC, 3);  // the version; no D1, D2 or PME
}

SysResult<> PciConfig::read(uint64_t offset, std::span<std::byte> data) const {
  if (!fits(offset, data.size())) return fail(EFAULT);
  std::ranges::copy(std::as_bytes(std::span(bytes_)).subspan(offset, data.size()), data.begin());
  return {};
}

SysResult<> PciConfig::write(uint64_t offset, std::span<const std::byte> data) {
  if (!fits(offset, data.size())) return fail(EFAULT);
  for (const std::byte byte : data) {
    const auto value = std::to_integer<uint8_t>(byte);
    const uint8_t mask = writable_.at(offset);
    bytes_.at(offset) = static_cast<uint8_t>((bytes_.at(offset) & ~mask) | (value & mask));
    if (offset == kPowerControl) set_power_state(value & PCI_PM_CTRL_STATE_MASK);
    ++offset;
  }
  return {};
}

bool PciConfig::decodes_memory() const {
  return is_awake() && (bytes_[PCI_COMMAND] & PCI_COMMAND_MEMORY) != 0;
}

bool PciConfig::is_bus_master() const {
  return is_awake() && (bytes_[PCI_COMMAND] & PCI_COMMAND_MASTER) != 0;
}

bool PciConfig::is_awake() const { return bytes_[kPowerControl] == kD0; }

void PciConfig::wake() { set_power_state(kD0); }

// Waking resets the function, and the driver then restores what it saved before the sleep.
void PciConfig::set_power_state(uint8_t state) {
  if (state == bytes_[kPowerControl] || (state != kD0 && state != kD3Hot)) return;
  if (state == kD3Hot) saved_command_ = bytes_[PCI_COMMAND];
  bytes_[PCI_COMMAND] = saved_command_;
  bytes_[kPowerControl] = state;
}

void PciConfig::show_msix_enabled(bool enabled) {
  constexpr uint8_t kEnable = PCI_MSIX_FLAGS_ENABLE >> 8;
  uint8_t& high = bytes_[kMsix + PCI_MSIX_FLAGS + 1];
  high = static_cast<uint8_t>(enabled ? high | kEnable : high & ~kEnable);
}

}  // namespace devgate::drivers::vfio
