#include "client/devices/upmem/memories.h"

#include <algorithm>
#include <cstring>

namespace devgate::library::upmem {
namespace {

// The staged bytes and the transfer matrix must fit in one ioctl together.
constexpr size_t kStagingBytes = kMaxBytes - 4096;
constexpr uint64_t kCacheLine = 64;

template <class Span>
Slots slots_in(const Lanes<Span>& lanes) {
  Slots slots = 0;
  for (size_t slot = 0; slot < kSlots; ++slot) {
    if (!lanes[slot].empty()) slots |= only(slot);
  }
  return slots;
}

template <class Span>
bool are_same(const std::vector<Span>& one, const std::vector<Span>& other) {
  return std::ranges::equal(one, other, [](Span left, Span right) {
    return left.data() == right.data() && left.size() == right.size();
  });
}

// A DMA buffer saves two copies. Without one, as over gRPC, the bytes travel with the ioctl.
Bytes staging_of(Rank& rank) {
  if (!rank.shared_staging && rank.private_staging.empty()) {
    const bool shared =
        rank.can_map_buffers() && !rank.allocate(kStagingBytes, rank.shared_staging);
    if (!shared) rank.private_staging.resize(kStagingBytes);
  }
  return rank.shared_staging ? Bytes(rank.shared_staging->data(), kStagingBytes)
                             : Bytes(rank.private_staging);
}

template <class Span>
class MramTransfer {
 public:
  MramTransfer(Rank& rank, uint64_t offset, const Lanes<Span>& lanes, const Buffers& buffers)
      : rank_(rank), offset_(offset), lanes_(lanes), buffers_(buffers) {}

  // One ioctl has one size for all DPUs, so each DPU drops out when its lane ends.
  Status run() {
    std::array<uint64_t, kSlots> lengths{};
    std::ranges::transform(lanes_, lengths.begin(), length_of<Span>);
    for (uint64_t start = 0;;) {
      Slots slots = 0;
      uint64_t end = UINT64_MAX;
      for (size_t slot = 0; slot < kSlots; ++slot) {
        if (lengths[slot] <= start) continue;
        slots |= only(slot);
        end = std::min(end, lengths[slot]);
      }
      if (slots == 0) return nullptr;
      const Slots first = kWrites && needs_two_passes(slots) ? slots & kEvenRows : slots;
      RETURN_IF_FAILED(pass(first, start, end));
      if (first != slots) RETURN_IF_FAILED(pass(slots & ~first, start, end));
      start = end;
    }
  }

 private:
  static constexpr bool kWrites = std::is_same_v<Span, ConstBytes>;

  // A position in a lane.
  struct Cursor {
    size_t block = 0;
    uint64_t block_start = 0;
  };

  static Slots whole_rows(Slots slots) {
    Slots rows = 0;
    for (size_t member = 0; member < kDpusPerCi; ++member) {
      if (row_of(slots, member) != 0) rows |= Slots{kAllCis} << (member * kCis);
    }
    return rows;
  }

  // A write drives a whole row. A DPU that is left out is shielded only if its mux is on the DPU's
  // side, which is impossible for the mux partner of a DPU that is written.
  static bool needs_two_passes(Slots slots) {
    return (whole_rows(slots) & ~slots & partners_of(slots)) != 0;
  }

  // Returns 0 if the lane has to be copied.
  uint64_t dma_address_of(const std::vector<Span>& lane) const {
    const uint64_t address = address_of(lane.front().data());
    if (lane.size() != 1 || address % unit_of(DEVGATE_UPMEM_MRAM) != 0) return 0;
    for (const auto& buffer : buffers_) {
      const uint64_t inside = address - address_of(buffer->data());
      if (inside < buffer->size && lane.front().size() <= buffer->size - inside) {
        return buffer->dma_address + inside;
      }
    }
    return 0;
  }

  // Copies between `staged` and the lane's bytes from `at` on. `at` must never decrease.
  void copy(size_t slot, uint64_t at, Bytes staged) {
    Cursor& cursor = cursors_[slot];
    while (!staged.empty()) {
      const Span block = lanes_[slot][cursor.block];
      if (at - cursor.block_start >= block.size()) {
        cursor = {cursor.block + 1, cursor.block_start + block.size()};
        continue;
      }
      const Span rest = block.subspan(at - cursor.block_start);
      const size_t size = std::min(rest.size(), staged.size());
      if constexpr (kWrites) {
        std::memcpy(staged.data(), rest.data(), size);
      } else {
        std::memcpy(rest.data(), staged.data(), size);
      }
      at += size;
      staged = staged.subspan(size);
    }
  }

  // Where the driver finds each DPU's bytes.
  struct Layout {
    std::array<uint64_t, kSlots> in_place{};  // a DMA address, or 0
    std::array<size_t, kSlots> part_of{};     // each DPU's part of the staging area
    std::vector<size_t> staged;               // a slot for each part; a broadcast has one
  };

  Layout lay_out(Slots slots) const {
    Layout layout;
    auto& [in_place, part_of, staged] = layout;
    for (size_t slot = 0; slot < kSlots; ++slot) {
      if (!has(slots, slot)) continue;
      in_place[slot] = dma_address_of(lanes_[slot]);
      if (in_place[slot] != 0) continue;
      if (!kWrites || staged.empty() || !are_same(lanes_[slot], lanes_[staged.back()])) {
        staged.push_back(slot);
      }
      part_of[slot] = staged.size() - 1;
    }
    return layout;
  }

  Status pass(Slots slots, uint64_t start, uint64_t end) {
    RETURN_IF_FAILED(rank_.give_mram_to_host(slots));
    if (kWrites) RETURN_IF_FAILED(rank_.give_mram_to_dpus(whole_rows(slots) & ~slots));

    const Layout layout = lay_out(slots);
    const std::vector<size_t>& staged = layout.staged;
    const Bytes staging = staged.empty() ? Bytes() : staging_of(rank_);
    const uint64_t staging_address =
        rank_.shared_staging ? rank_.shared_staging->dma_address : address_of(staging.data());
    const uint64_t longest =
        staged.empty() ? end - start : staging.size() / staged.size() / kCacheLine * kCacheLine;

    for (uint64_t at = start; at < end; at += longest) {
      const uint64_t size = std::min(longest, end - at);
      const auto copy_all = [&] {
        for (size_t part = 0; part < staged.size(); ++part) {
          copy(staged[part], at, staging.subspan(part * size, size));
        }
      };
      dpu_transfer_mram matrix{.offset_in_mram = static_cast<uint32_t>(offset_ + at),
                               .size = static_cast<uint32_t>(size)};
      for (size_t slot = 0; slot < kSlots; ++slot) {
        if (!has(slots, slot)) continue;
        matrix.ptr[slot] = layout.in_place[slot] != 0
                               ? layout.in_place[slot] + at
                               : staging_address + (layout.part_of[slot] * size);
      }
      if (kWrites) copy_all();
      RETURN_IF_FAILED(send(matrix, staging.first(staged.size() * size)));
      if (!kWrites) copy_all();
    }
    return nullptr;
  }

  Status send(dpu_transfer_mram& matrix, Bytes staged) const {
    const devgate_nested nested{staged.data(), staged.size()};
    const bool travels = !staged.empty() && !rank_.shared_staging;
    return rank_.ioctl(kWrites ? DPU_RANK_IOCTL_WRITE_TO_RANK : DPU_RANK_IOCTL_READ_FROM_RANK,
                       bytes_at(&matrix, sizeof matrix), {&nested, travels ? 1U : 0U});
  }

  Rank& rank_;
  uint64_t offset_;
  const Lanes<Span>& lanes_;
  const Buffers& buffers_;
  std::array<Cursor, kSlots> cursors_{};
};

// WRAM and IRAM are reached by commands: a word at a time, to the eight DPUs of a row at once.

Status write_words(Rank& rank, int memory, uint64_t offset, const Lanes<ConstBytes>& from) {
  const uint64_t unit = unit_of(memory);
  const auto write = memory == DEVGATE_UPMEM_WRAM ? word::write_wram : word::write_iram;
  const Slots slots = slots_in(from);
  const bool broadcast =
      std::ranges::all_of(from, [&](const auto& lane) { return are_same(lane, from[0]); });
  for (size_t member = 0; member < (broadcast ? 1 : kDpusPerCi); ++member) {
    const Cis cis = row_of(slots, member);
    if (cis == 0) continue;
    Batch batch;
    broadcast ? batch.select_all() : batch.select(member, cis);
    const uint64_t size =
        length_of(from[slot_of(static_cast<size_t>(std::countr_zero(cis)), member)]);
    for (uint64_t at = 0; at < size; at += unit) {
      batch.add_each([&](size_t ci) {
        uint64_t value = 0;
        std::memcpy(&value, &from[slot_of(ci, member)].front()[at], unit);
        return write((offset + at) / unit, value);
      });
    }
    batch.update(cis);
    RETURN_IF_FAILED(rank.run(batch));
  }
  return nullptr;
}

Status read_words(Rank& rank, int memory, uint64_t offset, const Lanes<Bytes>& to) {
  const uint64_t unit = unit_of(memory);
  const bool wram = memory == DEVGATE_UPMEM_WRAM;
  const uint64_t answer_bytes = wram ? unit : 1;
  const Slots slots = slots_in(to);
  for (size_t member = 0; member < kDpusPerCi; ++member) {
    const Cis cis = row_of(slots, member);
    if (cis == 0) continue;
    Batch batch;
    batch.select(member, cis);
    const uint64_t size =
        length_of(to[slot_of(static_cast<size_t>(std::countr_zero(cis)), member)]);
    std::vector<std::pair<uint64_t, Batch::Answer>> answers;
    for (uint64_t at = 0; at < size; at += answer_bytes) {
      if (at % unit >= word::kInstructionBytes) continue;
      const uint64_t index = (offset + at) / unit;
      answers.emplace_back(
          at, batch.ask(wram ? word::read_wram(index) : word::read_iram(index, at % unit)));
    }
    RETURN_IF_FAILED(rank.run(batch));
    for (size_t ci = 0; ci < kCis; ++ci) {
      if (!has(cis, ci)) continue;
      const Bytes lane = to[slot_of(ci, member)].front();
      std::ranges::fill(lane, std::byte{0});
      for (const auto& [at, answer] : answers) {
        const uint32_t value = batch.value(answer, ci);
        std::memcpy(&lane[at], &value, answer_bytes);
      }
    }
  }
  return nullptr;
}

}  // namespace

Status transfer(Rank& rank, int memory, uint64_t offset, const Lanes<ConstBytes>& from,
                const Buffers& buffers) {
  if (memory != DEVGATE_UPMEM_MRAM) return write_words(rank, memory, offset, from);
  return MramTransfer(rank, offset, from, buffers).run();
}

Status transfer(Rank& rank, int memory, uint64_t offset, const Lanes<Bytes>& to,
                const Buffers& buffers) {
  if (memory != DEVGATE_UPMEM_MRAM) return read_words(rank, memory, offset, to);
  return MramTransfer(rank, offset, to, buffers).run();
}

}  // namespace devgate::library::upmem
