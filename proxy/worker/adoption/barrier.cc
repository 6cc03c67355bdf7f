#include "proxy/worker/adoption/barrier.h"

#include <algorithm>

#include "proxy/worker/adoption/fetch_userfaultfd.h"

namespace devgate::adoption {
namespace {

using tracer::Op;

// glibc puts a thread control block above each thread's stack and thread_local data, so a buffer
// there can overlap it only in its last page. The block's first and third words point to itself.
bool ends_in_thread_control_block(const StubThread& thread, Extent range) {
  using Line = std::array<uint64_t, 8>;
  uint64_t address = range.end - kPageSize;
  const auto page = thread.load<std::array<Line, kPageSize / sizeof(Line)>>(address);
  return page && std::ranges::any_of(*page, [&](const Line& words) {
           const uint64_t own = std::exchange(address, address + sizeof(Line));
           return words[0] == own && words[2] == own;
         });
}

// The thread in the stub must not wait for itself. A thread that exits does not wait at all: the
// kernel drops the store with which it tells pthread_join.
bool cannot_wait_for(RemoteProcess& process, Extent range) {
  return range.contains(process.frame().rseq) ||
         ends_in_thread_control_block(process.thread(), range);
}

}  // namespace

SysResult<> Barrier::block(std::span<const Extent> ranges, Scope scope) {
  if (scope == Scope::kEverything ||
      std::ranges::any_of(ranges, [&](Extent range) { return cannot_wait_for(process_, range); })) {
    return fail(EDEADLK);
  }
  scope_ = scope;
  userfaultfd_ = TRY(fetch_userfaultfd(process_));
  TRY(process_.spaces().futex_restarts().start());
  for (const Extent range : ranges) {
    TRY(scope == Scope::kWrites ? userfaultfd_->block_writes(range)
                                : userfaultfd_->block_missing_pages(range));
    blocked_.push_back(range);
  }
  return {};
}

void Barrier::unblock() {
  for (const Extent range : std::exchange(blocked_, {})) {
    if (scope_ == Scope::kWrites) {
      userfaultfd_->unblock_writes(range);
    } else {
      userfaultfd_->unregister(range);
    }
  }
}

SysResult<> Barrier::take(std::span<const Extent> ranges, Scope scope) {
  if (process_.is_alone()) return {};
  TRY(process_.thread().flush());
  replacing_ = std::unique_lock(*process_.space().memory->replacing);
  if (block(ranges, scope)) return {};
  unblock();
  frozen_ = true;
  return process_.stop_siblings(Op::kFreeze);
}

Barrier::~Barrier() {
  if (!replacing_) return;
  std::ignore = process_.thread().flush();
  for (const Extent range : blocked_) {
    // A piece that was there before, and still is, has only been copied.
    if (scope_ == Scope::kWrites && !process_.piece_table().overlapping(range).empty()) continue;
    process_.spaces().futex_restarts().add(process_.space().memory->process, range);
  }
  unblock();
  if (!frozen_) return;
  std::ignore =
      process_.thread().trapped().tracer().tell_tracer(Op::kThaw, process_.space().memory->process);
}

}  // namespace devgate::adoption
