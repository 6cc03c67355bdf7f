#include "proxy/worker/gate/file_locks.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "proxy/os/waiting.h"

namespace devgate::gate {
namespace {

bool are_comparable(const FileLock& one, const FileLock& other) {
  return one.kind == other.kind && one.node == other.node;
}

bool are_of_one_holder(const FileLock& one, const FileLock& other) {
  if (!are_comparable(one, other)) return false;
  if (one.process && other.process) return one.process->process == other.process->process;
  return !one.process && !other.process && one.file == other.file;
}

// As in the kernel, a lock takes in its holder's others of the same type that it touches.
FileLock merged(FileLock lock, const std::vector<FileLock>& held) {
  const Extent asked = lock.range;
  for (const FileLock& each : held) {
    if (!are_of_one_holder(each, lock) || each.exclusive != lock.exclusive ||
        each.range.end < asked.start || asked.end < each.range.start)
      continue;
    lock.range = {std::min(lock.range.start, each.range.start),
                  std::max(lock.range.end, each.range.end)};
  }
  return lock;
}

// An open file has at most one lock of each other kind, so a quota limits those.
SysResult<> check_room(const std::vector<FileLock>& held) {
  constexpr ptrdiff_t kMaxRecordLocks = 1024;
  if (std::ranges::count(held, FileLock::Kind::kRecord, &FileLock::kind) >= kMaxRecordLocks)
    return fail(ENOLCK);
  return {};
}

}  // namespace

FileLocks::Owner FileLocks::make_owner() {
  struct Releaser : drivers::Interface {
    explicit Releaser(FileLocks& all) : locks(all) {}
    Releaser(const Releaser&) = delete;
    Releaser& operator=(const Releaser&) = delete;
    ~Releaser() override {
      const std::scoped_lock lock(locks.mutex_);
      locks.drop_holders_if([&](const FileLock& held) { return held.file == this; });
    }
    FileLocks& locks;
  };
  return std::make_shared<const Releaser>(*this);
}

// A process that closes one descriptor of a node loses all its locks on that node.
void FileLocks::drop_holders_if(const std::function<bool(const FileLock&)>& has_closed) {
  std::vector<FileLock> closed;
  std::ranges::copy_if(held_, std::back_inserter(closed), has_closed);
  for (const FileLock& each : closed)
    std::erase_if(held_, [&](const FileLock& held) { return are_of_one_holder(held, each); });
  if (!closed.empty()) os::announce_change(releases_);
}

// Each check is a system call, and many locks share a descriptor.
void FileLocks::drop_ended() {
  std::set<std::tuple<pid_t, int, const void*>> checked;
  drop_holders_if([&](const FileLock& held) {
    return held.process &&
           checked.emplace(held.process->process, held.descriptor, held.file).second &&
           held.process->has_ended();
  });
}

const FileLock* FileLocks::conflict_with(const FileLock& lock) {
  drop_ended();
  const auto found = std::ranges::find_if(held_, [&](const FileLock& held) {
    return are_comparable(held, lock) && !are_of_one_holder(held, lock) &&
           (held.exclusive || lock.exclusive) && held.range.overlaps(lock.range);
  });
  return found == held_.end() ? nullptr : &*found;
}

void FileLocks::cut_out(const FileLock& lock) {
  std::vector<FileLock> left;
  for (FileLock& held : held_) {
    if (!are_of_one_holder(held, lock) || !held.range.overlaps(lock.range)) {
      left.push_back(std::move(held));
      continue;
    }
    for (const Extent rest :
         {Extent{held.range.start, lock.range.start}, Extent{lock.range.end, held.range.end}}) {
      if (rest.start < rest.end) left.emplace_back(held).range = rest;
    }
    os::announce_change(releases_);
  }
  held_ = std::move(left);
}

SysResult<> FileLocks::try_take(const FileLock& lock) {
  const std::scoped_lock held(mutex_);
  // As in the kernel, a flock that cannot be converted is lost.
  if (lock.kind == FileLock::Kind::kFlock) cut_out(lock);
  if (conflict_with(lock) != nullptr) return fail(EAGAIN);
  if (lock.kind == FileLock::Kind::kRecord) {
    TRY(check_room(held_));
    FileLock whole = merged(lock, held_);
    cut_out(whole);
    held_.push_back(std::move(whole));
  } else {
    held_.push_back(lock);
  }
  return {};
}

SysResult<> FileLocks::take(const FileLock& lock, bool wait, Caller& caller) {
  // Nothing announces the end of a POSIX lock's holder.
  constexpr std::chrono::milliseconds kRecheck{50};
  if (const SysResult<> taken = try_take(lock); !wait || taken != fail(EAGAIN)) return taken;
  // Each waiter takes one of the worker's threads, and the holder needs another to unlock.
  static Usage waiters(rules::kUnavailable);
  constexpr uint64_t kMaxWaiters = 256;
  const Checked<Charge> place = waiters.take(1, kMaxWaiters);
  if (!place) return fail(ENOLCK);
  TRY(caller.wait_for([&]() -> SysResult<int64_t> {
    for (;;) {
      const uint32_t seen = releases_;
      if (const SysResult<> taken = try_take(lock); taken != fail(EAGAIN))
        return taken.map([] { return int64_t{0}; });
      TRY(os::wait_for_change(releases_, seen, kRecheck));
    }
  }));
  return {};
}

SysResult<> FileLocks::release(const FileLock& lock) {
  const std::scoped_lock held(mutex_);
  const auto is_split = [&](const FileLock& each) {
    return are_of_one_holder(each, lock) && each.range.start < lock.range.start &&
           lock.range.end < each.range.end;
  };
  if (std::ranges::any_of(held_, is_split)) TRY(check_room(held_));
  cut_out(lock);
  return {};
}

std::optional<FileLock> FileLocks::find_conflict(const FileLock& lock) {
  const std::scoped_lock held(mutex_);
  const FileLock* other = conflict_with(lock);
  return other == nullptr ? std::nullopt : std::optional(*other);
}

}  // namespace devgate::gate
