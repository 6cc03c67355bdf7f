#include "proxy/worker/adoption/swap.h"

#include "proxy/worker/adoption/fetch_userfaultfd.h"
#include "proxy/worker/adoption/revert.h"

namespace devgate::adoption {
namespace {

Extent placed_at(uint64_t start, const Piece& piece) {
  return {start, start + piece.addresses.length()};
}

}  // namespace

SysResult<> Swap::swap_in(const Piece& piece, bool with_bytes) {
  Swapped swapped{.piece = piece, .destination = piece.addresses.start};
  swapped.settings = TRY(process_.take_settings(piece.addresses));
  const auto attempt = [&]() -> SysResult<> {
    const auto rooms = TRY(process_.reserve(2, piece.addresses, piece.page_size));
    swapped.waiting_at = rooms[0];
    swapped.next_original = rooms[1];
    if (with_bytes) TRY(fill_original(process_, piece, swapped.settings));
    TRY(process_.thread().call(SYS_mremap, moving_aside(piece, swapped.waiting_at)));
    return restore_original(process_, piece, swapped.settings);
  };
  const SysResult<> done = attempt();
  if (done) {
    swapped_.push_back(std::move(swapped));
    return {};
  }
  // What was moved aside has left a mapping of the same memfd behind.
  for (const uint64_t start : {swapped.waiting_at, swapped.next_original}) {
    if (start != 0) process_.post_unmap(placed_at(start, piece));
  }
  process_.post_lock(piece.addresses, swapped.settings);
  return done;
}

void Swap::moved(Extent kept, uint64_t to) {
  for (Swapped& swapped : swapped_) {
    const uint64_t start = swapped.piece.addresses.start;
    swapped.destination =
        kept.contains(start) ? std::optional(to + (start - kept.start)) : std::nullopt;
  }
}

void Swap::written(Extent range) {
  for (const Swapped& swapped : swapped_) {
    const Extent part = range.clipped_to(swapped.piece.addresses);
    if (part.empty() || (swapped.piece.protection & PROT_WRITE) == 0) continue;
    const uint64_t offset = part.start - swapped.piece.addresses.start;
    process_.thread().post(stub::kCopy, {swapped.waiting_at + offset, part.start, part.length()});
  }
}

void Swap::swap_out(const Swapped& swapped) {
  Piece piece = swapped.piece;
  const Extent waiting = placed_at(swapped.waiting_at, piece);
  piece.addresses = placed_at(swapped.destination.value_or(0), piece);
  piece.original = swapped.next_original;
  if (swapped.destination && swapped.settings.lock_flags) {
    process_.thread().post(SYS_munlock, {piece.addresses.start, piece.addresses.length()});
  }
  if (!swapped.destination ||
      !process_.thread().call(SYS_mremap, moving_aside(piece, piece.original))) {
    process_.post_unmap(waiting);
    process_.post_unmap(piece.original_addresses());
    return;
  }
  if (piece.backing->page_size == piece.page_size) {
    process_.thread().post(SYS_madvise, {piece.original, piece.addresses.length(), MADV_DONTNEED});
  }
  if (process_.thread().call(SYS_mremap, moving(waiting, piece.addresses.start))) {
    report_discards(process_, piece.addresses);
  }
  process_.post_lock(piece.addresses, swapped.settings);
  WatchPage& watch = process_.piece_table().watch();
  piece.slot = watch.cover(piece.addresses);
  process_.piece_table().add(piece);
  watch.uncover(piece.slot);
}

// The remaining work needs no more areas than were reserved, so it fails only if the process has
// gone.
Swap::~Swap() {
  WatchPage& watch = process_.piece_table().watch();
  for (const Swapped& swapped : swapped_) {
    watch.share(swapped.piece.slot);  // so that the range stays watched meanwhile
    process_.piece_table().remove(swapped.piece);
  }
  for (const Swapped& swapped : swapped_) {
    // A move may have landed on other pieces.
    if (swapped.destination)
      std::ignore = process_.pieces_in(placed_at(*swapped.destination, swapped.piece));
    swap_out(swapped);
  }
  std::ignore = process_.thread().flush();
  for (const Swapped& swapped : swapped_) watch.uncover(swapped.piece.slot);
}

}  // namespace devgate::adoption
