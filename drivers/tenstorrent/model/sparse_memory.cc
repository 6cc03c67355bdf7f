#include "drivers/tenstorrent/model/sparse_memory.h"

#include <bit>

#include "drivers/api/all_zeros.h"

namespace devgate::drivers::tenstorrent::model {

void SparseMemory::Shared::access(uint64_t offset, Transfer transfer) {
  const auto view = std::as_writable_bytes(memory->words());
  if (transfer.is_store() && transfer.size() == view.size() && all_zeros(transfer.source())) {
    memory->zero();
    allocated.assign(allocated.size(), false);
    return;
  }
  transfer.in_pieces(offset, [&](uint64_t at, Transfer rest) {
    const Transfer piece = rest.part(0, kPageSize - at % kPageSize);
    const uint64_t page = at / kPageSize;
    if (!allocated[page]) {
      allocated[page] = (piece.is_store() && !all_zeros(piece.source())) || holds_data(page);
    }
    if (allocated[page]) {
      piece.apply_to(view.subspan(at));
    } else {
      piece.answer_zeros();
    }
    return piece.size();
  });
}

// A sandbox may have written to the page. Reading it through the model's own view would allocate a
// hole.
bool SparseMemory::Shared::holds_data(uint64_t page) const {
  std::array<std::byte, kPageSize> copy{};
  return !memory->dma_to_host(page * kPageSize, std::bit_cast<uint64_t>(copy.data()), kPageSize) ||
         !all_zeros(copy);
}

void SparseMemory::access(uint64_t address, Transfer transfer) {
  transfer.in_pieces(address, [&](uint64_t at, Transfer rest) {
    const auto next = shared_.upper_bound(at);
    if (next == shared_.end() || at < next->second.range.start) {
      if (next != shared_.end()) rest = rest.part(0, next->second.range.start - at);
      access_private(at, rest);
      return rest.size();
    }
    Shared& shared = next->second;
    const Transfer piece = rest.part(0, shared.range.end - at);
    shared.access(at - shared.range.start, piece);
    return piece.size();
  });
}

uint32_t SparseMemory::word(uint64_t address) {
  uint32_t value = 0;
  access(address, Transfer::load(value));
  return value;
}

void SparseMemory::set_word(uint64_t address, uint32_t value) {
  access(address, Transfer::store(value));
}

SysResult<std::vector<Pages>> SparseMemory::share(ModelHost& host, Extent range) {
  std::vector<Pages> pages;
  for (uint64_t at = range.start; at < range.end; at = pages.back().offsets.end) {
    const auto next = shared_.upper_bound(at);
    const uint64_t gap_end = next == shared_.end() ? range.end : next->second.range.start;
    if (at < gap_end) TRY(move_to_shared(host, {at, std::min(gap_end, range.end)}));
    const Shared& shared = shared_.upper_bound(at)->second;
    pages.push_back({.offsets = shared.range.clipped_to(range),
                     .descriptor = shared.memory->descriptor(),
                     .file_offset = at - shared.range.start});
  }
  return pages;
}

void SparseMemory::access_private(uint64_t address, Transfer transfer) {
  if (transfer.is_store() && all_zeros(transfer.source())) {
    zero_private({address, address + transfer.size()});
    return;
  }
  transfer.in_pieces(address, [&](uint64_t at, Transfer rest) {
    const Transfer piece = rest.part(0, kPageSize - at % kPageSize);
    auto page = private_.find(page_floor(at));
    if (page == private_.end() && piece.is_store() && !all_zeros(piece.source())) {
      page = private_.try_emplace(page_floor(at)).first;
    }
    if (page == private_.end()) {
      piece.answer_zeros();
    } else {
      piece.apply_to(std::span(page->second).subspan(at % kPageSize));
    }
    return piece.size();
  });
}

void SparseMemory::zero_private(Extent range) {
  auto page = private_.lower_bound(page_floor(range.start));
  while (page != private_.end() && page->first < range.end) {
    const Extent part = range.clipped_to({page->first, page->first + kPageSize});
    if (part.length() == kPageSize) {
      page = private_.erase(page);
    } else {
      std::memset(&page->second.at(part.start % kPageSize), 0, part.length());
      ++page;
    }
  }
}

SysResult<> SparseMemory::move_to_shared(ModelHost& host, Extent range) {
  auto memory = TRY(host.allocate(range.length(), kReadWrite));
  const auto view = std::as_writable_bytes(memory->words());
  auto page = private_.lower_bound(range.start);
  while (page != private_.end() && page->first < range.end) {
    Transfer::store(page->second).apply_to(view.subspan(page->first - range.start));
    page = private_.erase(page);
  }
  shared_.emplace(range.end,
                  Shared{range, std::move(memory), std::vector<bool>(range.length() / kPageSize)});
  return {};
}

}  // namespace devgate::drivers::tenstorrent::model
