#include "proxy/worker/gate/dma_space.h"

#include <algorithm>
#include <vector>

#include "policy/base/cast.h"

namespace devgate::gate {
namespace {

constexpr uint64_t kPageTableBlock = uint64_t{2} << 20;
constexpr uint64_t kLeastPageTables = 65536;
constexpr Rule kScatteredDma{"gate.scattered-dma",
                             "Too many different device addresses have been mapped.", ENOMEM};

}  // namespace

void DmaSpace::join() {
  const std::scoped_lock lock(mutex_);
  ++users_;
}

void DmaSpace::leave() {
  const std::scoped_lock lock(mutex_);
  if (--users_ == 0) unmap_all();
}

DmaSpace::Runs::const_iterator DmaSpace::first_ending_after(uint64_t address) const {
  const auto next = runs_.upper_bound(address);
  return next != runs_.begin() && std::prev(next)->second.end > address ? std::prev(next) : next;
}

Checked<> DmaSpace::take_page_tables(Extent range, uint64_t pinned_bytes_quota) {
  const uint64_t limit = std::max(kLeastPageTables, pinned_bytes_quota / kPageTableBlock * 4);
  const uint64_t first = range.start / kPageTableBlock;
  const uint64_t last = (range.end - 1) / kPageTableBlock;
  uint64_t fresh = 0;
  for (uint64_t block = first; block <= last; ++block)
    fresh += page_tables_.contains(block) ? 0 : 1;
  if (fresh == 0) return {};
  if (page_tables_.size() + fresh > limit)
    return refuse(kScatteredDma, "limit=" + std::to_string(limit) + " blocks of 2 MiB");
  for (uint64_t block = first; block <= last; ++block) page_tables_.insert(block);
  return {};
}

bool DmaSpace::covers(Extent range) const {
  uint64_t covered = range.start;
  for (auto run = first_ending_after(covered);
       covered < range.end && run != runs_.end() && run->first <= covered; ++run) {
    covered = run->second.end;
  }
  return covered >= range.end;
}

void DmaSpace::add(Extent range, Pin pin, std::shared_ptr<drivers::DriverFile> through) {
  forget_pages(range);  // the driver took the range, so any record of it is stale
  runs_.emplace(range.start, Run{range.end, std::make_shared<Pin>(std::move(pin))});
  file_ = std::move(through);
}

void DmaSpace::forget_pages(Extent range) {
  for (auto run = first_ending_after(range.start); run != runs_.end() && run->first < range.end;) {
    const Extent old{run->first, run->second.end};
    const std::shared_ptr<Pin> pin = run->second.pin;
    run = runs_.erase(run);
    pin->bytes.refund(old.clipped_to(range).length());
    if (old.start < range.start) runs_.emplace(old.start, Run{range.start, pin});
    if (range.end < old.end) runs_.emplace(range.end, Run{old.end, pin});
  }
}

void DmaSpace::forget_mappings(Extent range, uint64_t bytes) {
  for (auto run = runs_.lower_bound(range.start); run != runs_.end() && run->first < range.end;) {
    const uint64_t length = run->second.end - run->first;
    if (length > bytes) return;
    bytes -= length;
    run = runs_.erase(run);
  }
}

void DmaSpace::forget_all() {
  runs_.clear();
  file_.reset();
}

// A sandbox's register mapping keeps the driver's file open after the worker closes it. The DMA
// mappings are therefore undone explicitly, or their pages would stay pinned with no quota charged.
void DmaSpace::unmap_all() {
  if (unmap_ != nullptr && unmap_->dma_unmap) {
    for (const auto& [start, run] : runs_) {
      std::vector<std::byte> argument(unmap_->size);
      if (unmap_->argsz) unmap_->argsz->store(argument, unmap_->size);
      unmap_->dma_unmap->device_address.store(argument, start);
      unmap_->dma_unmap->size.store(argument, run.end - start);
      // This fails only if the driver has dropped the mapping already.
      std::ignore = file_->ioctl(unmap_->request, address_of(argument.data()));
    }
  }
  forget_all();
}

}  // namespace devgate::gate
