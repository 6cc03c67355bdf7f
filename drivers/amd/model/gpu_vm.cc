#include "drivers/amd/model/gpu_vm.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <iterator>

#include "drivers/amd/common/abi.h"

namespace devgate::drivers::amd::model {
namespace {

constexpr uint64_t kWord = sizeof(uint64_t);

// A ring's pages can be mapped twice in a row.
uint64_t copies_of(const Buffer& buffer) {
  return (buffer.flags & KFD_IOC_ALLOC_MEM_FLAGS_AQL_QUEUE_MEM) != 0 ? 2 : 1;
}

std::atomic_ref<uint64_t> word_at(const Buffer& buffer, uint64_t offset) {
  return std::atomic_ref(buffer.memory->words()[offset / kWord]);
}

GpuResult<> fault_unless(const SysResult<>& reached, uint64_t va) {
  if (!reached) return tl::unexpected(VmFault{va});
  return {};
}

}  // namespace

SysResult<> GpuVm::map(Buffer& buffer) {
  const auto same = entries_.find(buffer.va);
  if (same != entries_.end() && same->second.buffer == &buffer) return {};
  const auto range = Extent::of(buffer.va, buffer.size * copies_of(buffer));
  if (!range || !page_aligned(buffer.va) || !kGpuVmAperture.contains(*range)) return fail(EINVAL);
  const auto after = entries_.lower_bound(range->end);
  if (after != entries_.begin()) {
    const auto& [start, entry] = *std::prev(after);
    if (start + entry.buffer->size > range->start) return fail(EINVAL);
  }
  for (uint64_t at = range->start; at < range->end; at += buffer.size) entries_[at] = {&buffer};
  ++buffer.gpus_mapping;
  return {};
}

SysResult<> GpuVm::unmap(Buffer& buffer) {
  const auto first = entries_.find(buffer.va);
  if (first == entries_.end() || first->second.buffer != &buffer) return fail(EINVAL);
  const auto end = std::next(first, static_cast<ptrdiff_t>(copies_of(buffer)));
  if (std::any_of(first, end, [](const auto& entry) { return entry.second.holders > 0; })) {
    return fail(EBUSY);
  }
  entries_.erase(first, end);
  --buffer.gpus_mapping;
  return {};
}

SysResult<> GpuVm::hold(uint64_t va, uint64_t size) {
  const auto found = entries_.find(page_floor(va));
  if (found == entries_.end()) return fail(EINVAL);
  if (size >= kPageSize && page_floor(size) != found->second.buffer->size) return fail(EINVAL);
  ++found->second.holders;
  return {};
}

void GpuVm::release(uint64_t va) { --entries_.at(page_floor(va)).holders; }

GpuResult<GpuVm::Place> GpuVm::translate(uint64_t va, uint64_t length, bool write) const {
  const auto after = entries_.upper_bound(va);
  if (after == entries_.begin()) return tl::unexpected(VmFault{va});
  const auto& [start, entry] = *std::prev(after);
  const Buffer& buffer = *entry.buffer;
  const auto part = Extent::of(va - start, length);
  if (!part || part->end > buffer.size || buffer.kind == Buffer::Kind::kRegisters) {
    return tl::unexpected(VmFault{va});
  }
  if (write && (buffer.flags & KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE) == 0) {
    return tl::unexpected(VmFault{va, true});
  }
  return Place{&buffer, part->start};
}

GpuResult<GpuVm::Place> GpuVm::translate_words(uint64_t va, uint64_t length, bool write) const {
  if (va % kWord != 0) return tl::unexpected(VmFault{va});
  return translate(va, length, write);
}

GpuResult<> GpuVm::read(uint64_t va, std::span<uint64_t> words) {
  auto [buffer, offset] = TRY(translate_words(va, words.size_bytes(), false));
  if (!buffer->memory) {
    const uint64_t address = buffer->user_address + offset;
    return fault_unless(host_->copy_from_user(std::as_writable_bytes(words), address), va);
  }
  for (uint64_t& word : words) {
    word = word_at(*buffer, offset).load(std::memory_order_acquire);
    offset += kWord;
  }
  return {};
}

GpuResult<uint64_t> GpuVm::load(uint64_t va) {
  uint64_t word = 0;
  TRY(read(va, {&word, 1}));
  return word;
}

GpuResult<> GpuVm::store(uint64_t va, uint64_t value) {
  const auto [buffer, offset] = TRY(translate_words(va, kWord, true));
  if (!buffer->memory) {
    return fault_unless(copy_out(*host_, buffer->user_address + offset, value), va);
  }
  word_at(*buffer, offset).store(value, std::memory_order_release);
  return {};
}

GpuResult<> GpuVm::add(uint64_t va, uint64_t amount) {
  const auto [buffer, offset] = TRY(translate_words(va, kWord, true));
  if (!buffer->memory) {
    return fault_unless(host_->atomic_add_user(buffer->user_address + offset, amount), va);
  }
  word_at(*buffer, offset).fetch_add(amount);
  return {};
}

GpuResult<> GpuVm::read_bytes(uint64_t va, std::span<std::byte> to) {
  const auto [buffer, offset] = TRY(translate(va, to.size(), false));
  if (!buffer->memory)
    return fault_unless(host_->copy_from_user(to, buffer->user_address + offset), va);
  std::ranges::copy(std::as_bytes(buffer->memory->words()).subspan(offset, to.size()), to.begin());
  return {};
}

GpuResult<> GpuVm::write_bytes(uint64_t va, std::span<const std::byte> from) {
  const auto [buffer, offset] = TRY(translate(va, from.size(), true));
  if (!buffer->memory)
    return fault_unless(host_->copy_to_user(buffer->user_address + offset, from), va);
  std::ranges::copy(from, std::as_writable_bytes(buffer->memory->words()).subspan(offset).begin());
  return {};
}

// An address that has been translated is far too low to overflow.
GpuResult<> GpuVm::copy(uint64_t to, uint64_t from, uint64_t length) {
  std::array<std::byte, kPageSize> page{};
  for (uint64_t done = 0; done < length;) {
    const uint64_t in_page = std::max((to + done) % kPageSize, (from + done) % kPageSize);
    const auto piece = std::span(page).first(std::min(length - done, kPageSize - in_page));
    TRY(read_bytes(from + done, piece));
    TRY(write_bytes(to + done, piece));
    done += piece.size();
  }
  return {};
}

}  // namespace devgate::drivers::amd::model
