// The worker's own access to a card: an open file with one window, which no sandbox can name.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "drivers/tenstorrent/guard/window.h"

namespace devgate::drivers::tenstorrent::guard {

class Card {
 public:
  Card(const ChipSpec& chip, Backend& backend, std::string node)
      : chip_(chip), backend_(backend), node_(std::move(node)) {}

  const ChipSpec& chip() const { return chip_; }

  // Opens the file on first use, and again after a reset has made it stale.
  SysResult<DriverFile*> file();
  void close();

  // `offset` is in the device file. These fail with EFAULT if it lies in no BAR.
  SysResult<> access_bar(uint64_t offset, std::span<std::byte> data, bool write);
  SysResult<uint32_t> bar_word(uint64_t offset);
  SysResult<> set_bar_word(uint64_t offset, uint32_t value);

  // These use NoC 0.
  SysResult<uint32_t> noc_word(Point name, uint64_t address);
  SysResult<> clear(Point name, Extent addresses, Caching caching);

 private:
  SysResult<> access_page(uint64_t offset, std::span<std::byte> data, bool write);
  SysResult<Window*> window();
  TlbConfig tlb_config_at(Point name, uint64_t address) const;
  template <class Work>
  SysResult<> retry_after_reopen(const Work& work);

  const ChipSpec& chip_;
  Backend& backend_;
  std::string node_;
  std::unique_ptr<DriverFile> file_;
  std::optional<Window> window_;
  std::map<uint64_t, std::unique_ptr<DeviceMapping>> pages_;
};

}  // namespace devgate::drivers::tenstorrent::guard
