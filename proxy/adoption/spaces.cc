#include "proxy/adoption/spaces.h"

#include <algorithm>
#include <thread>

namespace devgate::adoption {
namespace {

// Nothing says when a process exits or execs, and its adopted memory lasts until it is forgotten.
constexpr std::chrono::milliseconds kLivenessPeriod{250};
// For a thread that had found the old memory, and was not asleep yet when that was replaced.
constexpr std::chrono::milliseconds kTimeToFallAsleep{25};

}  // namespace

SysResult<std::shared_ptr<Space>> Spaces::of(pid_t task) {
  const pid_t process = TRY(memory_.process_of(task));
  const std::scoped_lock lock(mutex_);
  if (const auto known = by_process_.find(process);
      known != by_process_.end() && !known->second->memory->has_gone()) {
    return known->second;
  }
  auto space = std::make_shared<Space>(TRY(memory_.open(task)));
  if (space->memory->borrowed) return space;  // its parent's is the one to keep
  if (!is_maintained_) TRY(start_thread([this] { maintain(); }));
  is_maintained_ = true;
  return by_process_[space->memory->process] = std::move(space);
}

void Spaces::restart_futex_waits_soon(pid_t process, Extent replaced) {
  const std::scoped_lock lock(mutex_);
  replaced_[process].push_back(replaced);
  replacement_.notify_one();
}

// It runs for as long as there is any space.
void Spaces::maintain() {
  do {
    restart_futex_waits();
  } while (forget_the_gone());
}

void Spaces::restart_futex_waits() {
  std::unique_lock lock(mutex_);
  if (!replacement_.wait_for(lock, kLivenessPeriod, [this] { return !replaced_.empty(); })) return;
  const auto replaced = std::exchange(replaced_, {});
  lock.unlock();
  std::this_thread::sleep_for(kTimeToFallAsleep);
  for (const auto& [process, all] : replaced) {
    for (std::span rest(all); !rest.empty();) {
      const auto some = rest.first(std::min(rest.size(), escort::kMaxRanges));
      // This fails only if the process has gone.
      std::ignore =
          escort_.tell_tracer(escort::Op::kRestartFutexWaits, process, {}, std::as_bytes(some));
      rest = rest.subspan(some.size());
    }
  }
}

// Gives whether any is left.
bool Spaces::forget_the_gone() {
  std::vector<std::shared_ptr<Space>> gone;  // freed outside the lock, since that can take long
  const std::scoped_lock lock(mutex_);
  std::erase_if(by_process_, [&](const auto& entry) {
    return entry.second->memory->has_gone() && (gone.push_back(entry.second), true);
  });
  is_maintained_ = !by_process_.empty();
  return is_maintained_;
}

}  // namespace devgate::adoption
