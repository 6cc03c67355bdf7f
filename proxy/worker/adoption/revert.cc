#include "proxy/worker/adoption/revert.h"

#include <algorithm>

#include "proxy/worker/adoption/direct_io.h"

namespace devgate::adoption {
namespace {

// Small pieces are limited by the areas that they take, and large ones by memory too.
constexpr size_t kIdleSmallPieces = 64;
constexpr size_t kIdleLargePieces = 1024;
constexpr size_t kAdoptionsBetweenTrims = 64;

SysResult<> revert(RemoteProcess& process, const Piece& piece) {
  const Settings settings = TRY(process.take_settings(piece.addresses));
  const auto restored = fill_original(process, piece, settings).and_then([&] {
    return restore_original(process, piece, settings);
  });
  if (restored) process.piece_table().remove(piece);
  if (!restored) process.post_lock(piece.addresses, settings);
  return restored;
}

SysResult<> revert(RemoteProcess& process, std::vector<Piece> pieces) {
  if (pieces.empty()) return {};
  const Barrier::Scope scope = TRY(barrier_for_direct_io(process, Barrier::Scope::kWrites));
  // Threads are stopped once for all pieces, but userfaultfd blocks one piece at a time.
  Barrier all(process);
  const bool one_by_one =
      scope == Barrier::Scope::kWrites && process.spaces().userfaultfd_device() >= 0;
  if (!one_by_one) TRY(all.stop_threads());
  for (; !pieces.empty(); pieces.pop_back()) {
    Barrier one(process);
    const auto held = one_by_one ? one.take({&pieces.back().addresses, 1}, scope) : SysResult<>();
    if (held == fail(EPERM)) continue;  // a debugger prevents reverting only this piece
    TRY(held);
    std::ignore = revert(process, pieces.back());
  }
  return {};
}

}  // namespace

SysResult<> fill_original(RemoteProcess& process, const Piece& piece, const Settings& settings) {
  StubThread& thread = process.thread();
  const uint64_t length = piece.addresses.length();
  thread.post(SYS_mprotect, {piece.original, length, PROT_READ | PROT_WRITE});
  process.post_policy(piece.original_addresses(), settings);
  thread.post(SYS_madvise, {piece.original, length, MADV_POPULATE_WRITE});
  thread.then(SYS_madvise, {piece.addresses.start, length, MADV_POPULATE_READ});
  if (thread.then(stub::kCopy, {piece.original, piece.addresses.start, length}).get()) return {};
  // The piece's protection or protection key keeps the process out, but not the worker.
  const auto bytes = piece.backing->whole.bytes().subspan(piece.file_offset, length);
  if (TRY(os::write_at(process.space().memory->memory.get(), piece.original, bytes)) != length)
    return fail(EFAULT);
  return {};
}

SysResult<> restore_original(RemoteProcess& process, const Piece& piece, const Settings& settings) {
  const uint64_t length = piece.addresses.length();
  if (piece.is_huge()) process.post_split(piece.original_addresses(), piece.protection);
  process.thread().post(SYS_mprotect, {piece.original, length, as_register(piece.protection)});
  process.thread().post(SYS_munlock, {piece.original, length});  // in case of mlockall
  TRY(process.thread().call(SYS_mremap, moving(piece.original_addresses(), piece.addresses.start)));
  process.post_lock(piece.addresses, settings);
  return {};
}

void revert_idle(RemoteProcess& process, Extent range) {
  if (std::ranges::none_of(process.piece_table().overlapping(range), &Piece::is_idle)) return;
  std::vector<Piece> pieces = process.pieces_in(range).value_or(std::vector<Piece>());
  std::erase_if(pieces, std::not_fn(&Piece::is_idle));
  std::ignore = revert(process, std::move(pieces));
}

void trim_idle(RemoteProcess& process) {
  if (process.space().adoptions < kAdoptionsBetweenTrims) return;
  process.space().adoptions = 0;
  std::vector<Piece> idle = process.piece_table().overlapping(kAllAddresses);
  std::erase_if(idle, std::not_fn(&Piece::is_idle));
  std::ranges::sort(idle, std::greater(),
                    [](const Piece& piece) { return piece.backing->last_use; });
  size_t small = 0;
  size_t large = 0;
  std::vector<Piece> oldest;
  for (const Piece& piece : idle) {
    const bool kept = piece.addresses.length() < kTransparentHugePage ? ++small <= kIdleSmallPieces
                                                                      : ++large <= kIdleLargePieces;
    if (kept) continue;
    if (const auto parts = process.pieces_in(piece.addresses))
      oldest.insert(oldest.end(), parts->begin(), parts->end());
  }
  std::ignore = revert(process, std::move(oldest));
}

}  // namespace devgate::adoption
