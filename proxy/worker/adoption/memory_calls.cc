#include "proxy/worker/adoption/memory_calls.h"

#include <algorithm>

#include "proto/trapped.h"
#include "proxy/os/userfaultfd.h"
#include "proxy/worker/adoption/barrier.h"
#include "proxy/worker/adoption/fork.h"
#include "proxy/worker/adoption/revert.h"
#include "proxy/worker/adoption/swap.h"

namespace devgate::adoption {
namespace {

constexpr int kMadvGuardInstall = 102;

// Returns an empty range if the kernel will refuse the span.
Extent pages_of(stub::Span span) {
  if (!page_aligned(span.start)) return {};
  return Extent::of(span.start, page_ceiling(span.length).value_or(0)).value_or(Extent{});
}

bool is_one_of(int value, std::initializer_list<int> values) {
  return std::ranges::count(values, value) != 0;
}

// As with pinned private pages, the program gets fresh ones and the device keeps the old.
SysResult<> discard(RemoteProcess& process, const Piece& piece, Extent part, int advice) {
  const Settings settings = TRY(process.take_settings(piece.addresses));
  const auto attempt = [&]() -> SysResult<bool> {
    if (settings.lock_flags && advice != MADV_DONTNEED_LOCKED) return fail(EINVAL);
    const uint64_t original = piece.clipped_to(part).original;
    TRY(process.thread().call(SYS_madvise, {original, part.length(), as_register(advice)}));
    if (part != piece.addresses || advice == MADV_FREE) return false;
    process.post_policy(piece.original_addresses(), settings);
    TRY(restore_original(process, piece, settings));
    process.piece_table().remove(piece);
    return true;
  };
  const SysResult<bool> replaced = attempt();
  if (replaced != true) process.post_lock(piece.addresses, settings);
  TRY(replaced);
  return {};
}

SysResult<> advise_piece(RemoteProcess& process, const Piece& piece, Extent part, int advice) {
  if (os::is_discard_advice(advice) || is_one_of(advice, {MADV_REMOVE, kMadvGuardInstall})) {
    return discard(process, piece, part, advice);
  }
  const auto advise = [&](uint64_t start) {
    return process.thread().call(SYS_madvise, {start, part.length(), as_register(advice)});
  };
  // Advice about pages is for the memfd, and lasting advice is for the original.
  if (is_one_of(advice, {MADV_WILLNEED, MADV_COLD, MADV_PAGEOUT, MADV_POPULATE_READ,
                         MADV_POPULATE_WRITE, kMadvCollapse})) {
    TRY(advise(part.start));
    return {};
  }
  TRY(advise(piece.clipped_to(part).original));
  if (is_one_of(advice, {MADV_NORMAL, MADV_RANDOM, MADV_SEQUENTIAL, MADV_HUGEPAGE, MADV_NOHUGEPAGE,
                         MADV_DONTDUMP, MADV_DODUMP})) {
    std::ignore = advise(part.start);
  }
  Piece advised = piece;
  if (is_one_of(advice, {MADV_DONTFORK, MADV_DOFORK})) advised.dont_fork = advice == MADV_DONTFORK;
  if (is_one_of(advice, {MADV_WIPEONFORK, MADV_KEEPONFORK}))
    advised.wipe_on_fork = advice == MADV_WIPEONFORK;
  process.piece_table().replace(piece, {&advised, 1});
  return {};
}

// Like the kernel, this goes through the range in order and stops at any failure but a hole.
SysResult<uint64_t> run_madvise(RemoteProcess& process, Extent range, int advice) {
  bool has_hole = false;
  uint64_t done = range.start;
  const auto advise_up_to = [&](uint64_t end) -> SysResult<> {
    if (end <= done) return {};
    const auto advised =
        process.thread().call(SYS_madvise, {done, end - done, as_register(advice)});
    const bool goes_on = !is_one_of(advice, {MADV_POPULATE_READ, MADV_POPULATE_WRITE});
    if (!advised && (advised.error() != Errno{ENOMEM} || !goes_on))
      return tl::unexpected(advised.error());
    has_hole = has_hole || !advised;
    return {};
  };
  if (advice == MADV_DOFORK) TRY(process.piece_table().watch().want_forks(true));
  if (advice == kMadvCollapse) revert_idle(process, range);  // collapsing works within one area
  for (const Piece& piece : TRY(process.pieces_in(range))) {
    const Extent part = piece.addresses.clipped_to(range);
    TRY(advise_up_to(part.start));
    TRY(advise_piece(process, piece, part, advice));
    done = part.end;
  }
  TRY(advise_up_to(range.end));
  if (has_hole) return fail(ENOMEM);
  return 0;
}

// mremap takes one area, and adoption splits what the program mapped as one into several.
SysResult<uint64_t> run_mremap(RemoteProcess& process, const stub::Call& call, Extent old) {
  const uint64_t flags = call.args[3];
  const uint64_t length = page_ceiling(call.args[2]).value_or(0);
  const bool only_shrinks =
      (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) == 0 && length <= call.args[1];
  if (only_shrinks) return process.thread().call(SYS_mremap, call.args);

  revert_idle(process, old);
  const Extent kept{old.start, old.start + std::min(old.length(), length)};
  TRY(process.pieces_in(kept));  // cuts the piece that the new end falls in
  const std::vector<Piece> pieces = TRY(process.pieces_in(old));
  // A program that lets memory move has to keep its other threads away from it by itself.
  Barrier barrier(process);
  if (!pieces.empty() && ((flags & MREMAP_MAYMOVE) == 0 || pieces[0].is_huge())) {
    TRY(barrier.stop_threads());
  }
  Swap swap(process);
  for (const Piece& piece : pieces) TRY(swap.swap_in(piece, false));
  const uint64_t start = TRY(process.thread().call(SYS_mremap, call.args));
  swap.moved(kept, start);
  return start;
}

SysResult<uint64_t> run_memory_call(RemoteProcess& process, const stub::Call& call) {
  const auto [first, second] = stub::memory_changed_by(call);
  const Extent range = pages_of(first);
  if (call.number == SYS_madvise && !range.empty()) {
    return run_madvise(process, range, low_int(call.args[2]));
  }
  if (const Extent around = pages_of(call.number == SYS_mmap ? first : second); !around.empty()) {
    revert_idle(process, {around.start, around.start + kPageSize});
    revert_idle(process, {around.end - kPageSize, around.end});
  }
  // The remaining calls treat a memfd like private memory. They come here only so that they do not
  // race with a piece being reverted.
  const auto result = call.number == SYS_mremap && !range.empty()
                          ? run_mremap(process, call, range)
                          : process.thread().call(low_int(as_register(call.number)), call.args);
  for (const stub::Span changed : {first, second}) {
    std::ignore = process.pieces_in(pages_of({page_floor(changed.start), changed.length}));
  }
  if (call.number == SYS_pkey_mprotect && result) {
    for (const Piece& piece : TRY(process.pieces_in(range))) {
      process.thread().post(SYS_pkey_mprotect,
                            {piece.original, piece.addresses.length(), call.args[2], call.args[3]});
    }
  }
  return result;
}

}  // namespace

int64_t serve_memory_call(task::TrappedCall& call, Spaces& spaces) {
  call.rejoin(call.notification());
  const auto space = spaces.of(call.task());
  if (!space) return stub::kCallItself;
  const std::scoped_lock lock((*space)->mutex);
  RemoteProcess process(call, spaces, **space);
  if (!(*space)->stub || !process.enter()) return stub::kCallItself;

  const stub::Call& asked = process.frame().call;
  const auto flags_at = [&](uint64_t address) {
    return process.thread().load<uint64_t>(address).value_or(CLONE_VM);
  };
  SysResult<uint64_t> result;
  if (stub::is_fork(asked, flags_at)) {
    result = run_fork(process, asked);
  } else if (asked.number == SYS_mmap && could_map_device(asked.args[3], asked.args[5])) {
    // The mmap must pass the gate, which must not be entered with this lock held.
    const bool replaces = (asked.args[3] & MAP_FIXED) != 0;
    revert_idle(process, replaces ? pages_of(stub::memory_changed_by(asked)[0]) : kAllAddresses);
    return stub::kCallFromStub;
  } else if (stub::memory_changed_by(asked)[0].length != 0) {
    result = run_memory_call(process, asked);
  } else {
    // The tracer has found the memory idle, and can detach once that memory is reverted.
    process.piece_table().watch().stop_reporting_idleness();
    revert_idle(process, kAllAddresses);
    return stub::kCallItself;
  }
  return result ? as_signed(*result) : -result.error().value;
}

}  // namespace devgate::adoption
