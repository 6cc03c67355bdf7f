#include "drivers/tpu/model/page_table.h"

#include <cerrno>

namespace devgate::drivers::tpu {
namespace {

constexpr Extent kAddressSpace{.start = 0,
                               .end = PageTable::kEntries * PageTable::kPagesPerEntry * kPageSize};

// The driver ignores an address's low bits, and counts pages in 32 bits.
SysResult<Extent> device_range(uint64_t device_address, uint64_t size) {
  const auto pages = static_cast<uint32_t>(size / kPageSize);
  const auto range = Extent::of(page_floor(device_address), pages * kPageSize);
  if (!page_aligned(size) || pages == 0) return fail(EINVAL);
  if (!range || !kAddressSpace.contains(*range)) return fail(EINVAL);
  return *range;
}

}  // namespace

SysResult<> PageTable::map(uint64_t host_address, uint64_t device_address, uint64_t size) {
  if (!page_aligned(host_address)) return fail(EINVAL);
  const Extent range = TRY(device_range(device_address, size));
  if (first_within(range) != nullptr) return fail(EBUSY);
  insert({.device = range, .host_address = host_address});
  mapped_bytes_ += range.length();
  return {};
}

SysResult<> PageTable::unmap(uint64_t device_address, uint64_t size) {
  const Extent range = TRY(device_range(device_address, size));
  uint64_t removed = 0;
  while (const Mapping* found = first_within(range)) {
    const Mapping old = *found;
    const Extent cut = old.device.clipped_to(range);
    by_end_.erase(old.device.end);
    insert({.device = {.start = old.device.start, .end = cut.start},
            .host_address = old.host_address});
    insert({.device = {.start = cut.end, .end = old.device.end},
            .host_address = old.host_address_of(cut.end)});
    removed += cut.length();
  }
  mapped_bytes_ -= removed;
  if (removed != range.length()) return fail(ENOENT);
  return {};
}

void PageTable::clear() {
  by_end_.clear();
  mapped_bytes_ = 0;
}

SysResult<std::vector<Extent>> PageTable::translate(Extent device) const {
  std::vector<Extent> pieces;
  while (!device.empty()) {
    const Mapping* mapping = first_within(device);
    if (mapping == nullptr || !mapping->device.contains(device.start)) return fail(EFAULT);
    const Extent part = device.clipped_to(mapping->device);
    pieces.push_back(
        {.start = mapping->host_address_of(part.start), .end = mapping->host_address_of(part.end)});
    device.start = part.end;
  }
  return pieces;
}

void PageTable::insert(Mapping mapping) {
  if (!mapping.device.empty()) by_end_.emplace(mapping.device.end, mapping);
}

const PageTable::Mapping* PageTable::first_within(Extent device) const {
  const auto next = by_end_.upper_bound(device.start);
  if (next == by_end_.end() || !next->second.device.overlaps(device)) return nullptr;
  return &next->second;
}

}  // namespace devgate::drivers::tpu
