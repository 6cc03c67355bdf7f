#include "drivers/tenstorrent/guard/card.h"

#include <vector>

#include "drivers/api/bytes.h"

namespace devgate::drivers::tenstorrent::guard {

SysResult<DriverFile*> Card::file() {
  if (!file_) file_ = TRY(backend_.open(node_, kReadWrite));
  return file_.get();
}

void Card::close() {
  pages_.clear();
  window_.reset();
  file_.reset();
}

template <class Work>
SysResult<> Card::retry_after_reopen(const Work& work) {
  const SysResult<> done = work();
  if (done || (done.error() != Errno{EFAULT} && done.error() != Errno{ENODEV})) return done;
  close();
  return work();
}

SysResult<> Card::access_page(uint64_t offset, std::span<std::byte> data, bool write) {
  const uint64_t page = page_floor(offset);
  if (!pages_.contains(page)) {
    auto mapping = TRY(TRY(file())->map({page, page + kPageSize}, kReadWrite));
    pages_.emplace(page, std::move(mapping));
  }
  DeviceMapping& mapping = *pages_.at(page);
  return write ? mapping.store(offset - page, data) : mapping.load(offset - page, data);
}

SysResult<> Card::access_bar(uint64_t offset, std::span<std::byte> data, bool write) {
  return word_by_word(offset, data, [&](uint64_t at, std::span<std::byte> word) {
    return retry_after_reopen([&] { return access_page(at, word, write); });
  });
}

SysResult<uint32_t> Card::bar_word(uint64_t offset) {
  uint32_t value = 0;
  TRY(access_bar(offset, bytes_in(value), false));
  return value;
}

SysResult<> Card::set_bar_word(uint64_t offset, uint32_t value) {
  return access_bar(offset, bytes_in(value), true);
}

SysResult<Window*> Card::window() {
  if (window_) return &*window_;
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): an open that succeeds gives a file
  DriverFile& opened = *TRY(file());
  const tenstorrent_allocate_tlb wanted{.in = {.size = chip_.small_window_size}};
  const auto allocated = TRY(call_driver(opened, TENSTORRENT_IOCTL_ALLOCATE_TLB, wanted));
  return &window_.emplace(opened, allocated);
}

TlbConfig Card::tlb_config_at(Point name, uint64_t address) const {
  return {address - (address % chip_.small_window_size), {.end = name}, kStrictOrdering};
}

SysResult<uint32_t> Card::noc_word(Point name, uint64_t address) {
  const TlbConfig tlb = tlb_config_at(name, address);
  uint32_t value = 0;
  TRY(retry_after_reopen([&]() -> SysResult<> {
    return TRY(window())->load(tlb, address - tlb.address, bytes_in(value));
  }));
  return value;
}

SysResult<> Card::clear(Point name, Extent addresses, Caching caching) {
  static const std::vector<std::byte> zeros(kBlackhole.small_window_size);
  while (!addresses.empty()) {
    const TlbConfig tlb = tlb_config_at(name, addresses.start);
    const Extent part = addresses.clipped_to({tlb.address, tlb.address + chip_.small_window_size});
    TRY(TRY(window())->store(tlb, part.start - tlb.address, std::span(zeros).first(part.length()),
                             caching));
    addresses.start = part.end;
  }
  return {};
}

}  // namespace devgate::drivers::tenstorrent::guard
