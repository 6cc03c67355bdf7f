#include "drivers/upmem/model/mram.h"

#include <algorithm>
#include <cstring>

namespace devgate::drivers::upmem::model {
namespace {

void set_all(std::span<std::byte> bytes, std::byte value) {
  if (!bytes.empty()) std::memset(bytes.data(), std::to_integer<int>(value), bytes.size());
}

}  // namespace

std::span<std::byte> Mram::Chunk::bytes(Extent part) const {
  if (part.empty()) return {};
  return std::span(*storage).subspan(part.start, part.length());
}

// The caller overwrites all of `part`.
std::span<std::byte> Mram::Chunk::hold(Extent part) {
  if (!storage) {
    storage = std::make_unique_for_overwrite<std::array<std::byte, kChunkBytes>>();
    held = part;
  }
  set_all(bytes({part.end, held.start}), std::byte{0});
  set_all(bytes({held.end, part.start}), std::byte{0});
  held = {std::min(held.start, part.start), std::max(held.end, part.end)};
  return bytes(part);
}

template <class Visit>
void Mram::split(Extent range, Visit visit) {
  for (uint64_t at = range.start; at < range.end;) {
    const uint64_t start = at % kChunkBytes;
    const uint64_t length = std::min(kChunkBytes - start, range.end - at);
    visit(at / kChunkBytes, Extent{start, start + length}, at - range.start);
    at += length;
  }
}

void Mram::read(uint64_t offset, std::span<std::byte> to) const {
  split({offset, offset + to.size()}, [&](size_t index, Extent part, uint64_t done) {
    const Chunk& chunk = chunks_.at(index);
    const auto piece = to.subspan(done, part.length());
    const Extent held = chunk.held.clipped_to(part);
    if (held != part) set_all(piece, std::byte{0});
    if (held.empty()) return;
    std::memcpy(&piece[held.start - part.start], chunk.bytes(held).data(), held.length());
  });
}

void Mram::write(uint64_t offset, std::span<const std::byte> from) {
  split({offset, offset + from.size()}, [&](size_t index, Extent part, uint64_t done) {
    Chunk& chunk = chunks_.at(index);
    const auto piece = from.subspan(done, part.length());
    if (!chunk.storage && all_zeros(piece)) return;
    std::memcpy(chunk.hold(part).data(), piece.data(), piece.size());
  });
}

void Mram::fill(Extent range, std::byte value) {
  split(range, [&](size_t index, Extent part, uint64_t /*done*/) {
    set_all(chunks_.at(index).hold(part), value);
  });
}

void Mram::zero(Extent range) {
  split(range, [&](size_t index, Extent part, uint64_t /*done*/) {
    Chunk& chunk = chunks_.at(index);
    if (part.contains(chunk.held)) {
      chunk = {};
    } else if (part.contains(chunk.held.start)) {
      chunk.held.start = part.end;  // so that zeroing piece by piece frees the chunk too
    } else {
      set_all(chunk.bytes(chunk.held.clipped_to(part)), std::byte{0});
    }
  });
}

uint64_t Mram::allocated_chunks() const {
  return static_cast<uint64_t>(
      std::ranges::count_if(chunks_, [](const Chunk& chunk) { return chunk.storage != nullptr; }));
}

}  // namespace devgate::drivers::upmem::model
