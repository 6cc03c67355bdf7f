#include "drivers/upmem/model/rank.h"

#include <algorithm>
#include <bit>
#include <span>

#include "drivers/upmem/model/word.h"

namespace devgate::drivers::upmem::model {
namespace {

constexpr uint64_t kBusBytes = 8;
constexpr std::byte kGarbage{0xA5};

bool all_null(std::span<const uint64_t> pointers) {
  return std::ranges::all_of(pointers, [](uint64_t pointer) { return pointer == 0; });
}

std::span<std::byte> buffer_at(uint64_t address, uint64_t length) {
  return {std::bit_cast<std::byte*>(address), length};
}

}  // namespace

Rank::Rank(const Spec& spec, const ModelFaults& faults, Journal& journal)
    : faults_(faults), journal_(journal) {
  interfaces_.reserve(kCis);
  for (size_t ci = 0; ci < kCis; ++ci) interfaces_.emplace_back(spec, journal);
}

void Rank::commit(const Commands& words) {
  if (silent_) return;
  for (size_t ci = 0; ci < kCis; ++ci) interfaces_[ci].send(words[ci]);
  if (std::ranges::any_of(words, is_soft_reset)) {
    ++journal_.resets;
    silent_ = !faults_.await_reset();
  }
}

Commands Rank::results() const {
  Commands results{};
  if (!silent_) std::ranges::transform(interfaces_, results.begin(), &ControlInterface::result);
  return results;
}

// The part of each bank that a transfer touches. The driver checks none of this.
Extent Rank::reach_of(const dpu_transfer_mram& transfer) {
  if (transfer.size == 0 || all_null(transfer.ptr)) return {};
  const uint64_t offset = transfer.offset_in_mram;
  journal_.record_unless(offset + transfer.size <= kMramBytes, Harm::kMramOutOfRange);
  journal_.record_unless(offset % kBusBytes == 0 && transfer.size % kBusBytes == 0,
                         Harm::kUnalignedRange);
  journal_.record_unless(
      std::ranges::all_of(transfer.ptr, [](uint64_t pointer) { return pointer % kBusBytes == 0; }),
      Harm::kUnalignedPointer);
  const uint64_t start = offset - offset % kBusBytes;
  return Extent{start, start + transfer.size}.clipped_to({0, kMramBytes});
}

void Rank::write(const dpu_transfer_mram& transfer) {
  const Extent range = reach_of(transfer);
  if (range.empty()) return;
  uint64_t known_zeros = 0;  // so that a broadcast of zeros is scanned only once
  for (size_t row = 0; row < kSlots; row += kCis) {
    if (all_null(std::span(transfer.ptr).subspan(row, kCis))) continue;
    for (size_t slot = row; slot < row + kCis; ++slot) {
      Dpu& dpu = dpu_in(slot);
      const uint64_t pointer = transfer.ptr[slot];
      if (pointer == 0 && !dpu.mux.on_dpu_side()) {
        journal_.record(Harm::kNullLaneWritten);
        dpu.mram.fill(range, kGarbage);
      }
      if (pointer == 0 || !dpu.mux.on_host_side()) continue;
      const auto bytes = buffer_at(pointer, range.length());
      if (pointer == known_zeros || all_zeros(bytes)) {
        known_zeros = pointer;
        dpu.mram.zero(range);
      } else {
        dpu.mram.write(range.start, bytes);
      }
    }
  }
}

void Rank::read(const dpu_transfer_mram& transfer) {
  const Extent range = reach_of(transfer);
  for (size_t slot = 0; slot < kSlots; ++slot) {
    if (transfer.ptr[slot] == 0) continue;
    const Dpu& dpu = dpu_in(slot);
    const auto bytes = buffer_at(transfer.ptr[slot], range.length());
    if (dpu.mux.on_host_side()) {
      dpu.mram.read(range.start, bytes);
    } else {
      std::ranges::fill(bytes, kGarbage);
    }
  }
}

uint64_t Rank::mram_chunks() {
  uint64_t chunks = 0;
  for (size_t slot = 0; slot < kSlots; ++slot) chunks += dpu_in(slot).mram.allocated_chunks();
  return chunks;
}

}  // namespace devgate::drivers::upmem::model
