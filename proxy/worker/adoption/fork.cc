#include "proxy/worker/adoption/fork.h"

#include <linux/sched.h>

#include <algorithm>

#include "proxy/worker/adoption/barrier.h"
#include "proxy/worker/adoption/revert.h"
#include "proxy/worker/adoption/swap.h"

namespace devgate::adoption {
namespace {

// Where the kernel stores ids as it forks.
struct Stores {
  std::vector<Extent> in_parent;
  Extent in_child;
};

Stores stores_of(const stub::Call& call, const StubThread& thread) {
  clone_args asked{};
  if (call.number == SYS_clone) {
    asked = {.flags = call.args[0],
             .pidfd = call.args[2],
             .child_tid = call.args[3],
             .parent_tid = call.args[2]};
  } else if (call.number == SYS_clone3) {
    const auto words =
        thread.load<std::array<uint64_t, 4>>(call.args[0]).value_or(std::array<uint64_t, 4>{});
    asked = {.flags = words[0], .pidfd = words[1], .child_tid = words[2], .parent_tid = words[3]};
  }
  const auto store = [&](uint64_t flag, uint64_t address) {
    return (asked.flags & flag) == 0 ? Extent{}
                                     : Extent::of(address, sizeof(int)).value_or(Extent{});
  };
  return {{store(CLONE_PIDFD, asked.pidfd), store(CLONE_PARENT_SETTID, asked.parent_tid)},
          store(CLONE_CHILD_SETTID, asked.child_tid)};
}

// While no other thread runs, the process can fork with its original mappings swapped in, so the
// child needs no repair.
SysResult<uint64_t> fork_originals(RemoteProcess& parent, const stub::Call& call,
                                   std::span<const Piece> pieces, const Stores& stores) {
  Swap swap(parent);
  for (const Piece& piece : pieces) {
    if (!swap.swap_in(piece, !piece.wipe_on_fork)) return fail(ENOMEM);
  }
  const uint64_t child = TRY(parent.thread().clone(call));
  for (const Extent store : stores.in_parent) swap.written(store);
  return child;
}

SysResult<> copy_in_child(const RemoteProcess& parent, task::TrappedCall& call,
                          std::span<const Piece> pieces) {
  Space space(TRY(parent.spaces().memory().open(call.task())));
  RemoteProcess child(call, parent.spaces(), space);
  child.inherit(parent);
  for (const Piece& piece : pieces) {
    const Settings settings = TRY(child.take_settings(piece.addresses));
    if (!piece.wipe_on_fork) TRY(fill_original(child, piece, settings));
    TRY(restore_original(child, piece, settings));
  }
  return {};
}

// When other threads run, the child inherits the memfds, and copies them before it leaves the stub.
SysResult<uint64_t> fork_shared(RemoteProcess& parent, const stub::Call& call,
                                std::span<const Piece> pieces) {
  const auto advise = [&](uint64_t advice) {
    for (const Piece& piece : pieces) {
      parent.thread().post(SYS_madvise, {piece.addresses.start, piece.addresses.length(), advice});
    }
  };
  advise(MADV_DOFORK);
  const auto child = parent.thread().clone(call, [&](task::TrappedCall born) {
    // A child that still shared the memory would corrupt its parent's.
    born.answer(copy_in_child(parent, born, pieces) ? 0 : stub::kExitThread);
  });
  advise(MADV_DONTFORK);
  return child;
}

}  // namespace

SysResult<uint64_t> run_fork(RemoteProcess& parent, const stub::Call& call) {
  revert_idle(parent, kAllAddresses);
  if (!parent.piece_table().has_inheritable()) return parent.thread().clone(call);
  std::vector<Piece> pieces = TRY(parent.pieces_in(kAllAddresses));
  std::erase_if(pieces, [](const Piece& piece) { return piece.dont_fork; });
  std::vector<Extent> ranges;
  std::ranges::transform(pieces, std::back_inserter(ranges), &Piece::addresses);

  const Stores stores = stores_of(call, parent.thread());
  const auto is_adopted = [&](Extent store) {
    return std::ranges::any_of(ranges, [&](Extent range) { return range.overlaps(store); });
  };
  const bool stores_there =
      is_adopted(stores.in_child) || std::ranges::any_of(stores.in_parent, is_adopted);
  Barrier barrier(parent);
  const auto held =
      barrier.take(ranges, stores_there || parent.is_traced() ? Barrier::Scope::kEverything
                                                              : Barrier::Scope::kWrites);
  if (held && !barrier.lets_threads_run()) return fork_originals(parent, call, pieces, stores);
  if (stores_there) TRY(held);
  // Natively, too, nothing keeps other threads from pinned pages while they are copied.
  return fork_shared(parent, call, pieces);
}

}  // namespace devgate::adoption
