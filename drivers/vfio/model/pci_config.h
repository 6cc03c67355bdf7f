// Configuration space as vfio-pci shows it: the function's own registers, and the driver's shadows.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "drivers/vfio/model/pci_function.h"

namespace devgate::drivers::vfio {

class PciConfig {
 public:
  static constexpr size_t kSize = 256;

  // Builds the state that the device has when it is first opened.
  explicit PciConfig(const PciLayout& layout);

  // EFAULT unless all of the range is there.
  SysResult<> read(uint64_t offset, std::span<std::byte> data) const;
  SysResult<> write(uint64_t offset, std::span<const std::byte> data);

  bool decodes_memory() const;
  bool is_bus_master() const;
  bool is_awake() const;  // in D0, not D3hot

  void wake();
  void show_msix_enabled(bool enabled);

 private:
  template <class T>
  void define(size_t offset, T value, T writable = 0);
  void set_power_state(uint8_t state);

  std::array<uint8_t, kSize> bytes_{};
  std::array<uint8_t, kSize> writable_{};  // a mask for each byte
  uint8_t saved_command_ = 0;
};

}  // namespace devgate::drivers::vfio
