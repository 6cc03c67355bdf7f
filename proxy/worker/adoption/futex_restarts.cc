#include "proxy/worker/adoption/futex_restarts.h"

#include <algorithm>
#include <thread>

namespace devgate::adoption {
namespace {

// Allows for a thread that had looked up the old memory, but was not yet asleep when it was
// replaced.
constexpr std::chrono::milliseconds kTimeToFallAsleep{25};

}  // namespace

SysResult<> FutexRestarts::start() {
  const std::scoped_lock lock(mutex_);
  if (!started_) TRY(os::start_thread([this] { serve(); }));
  started_ = true;
  return {};
}

void FutexRestarts::add(pid_t process, Extent replaced) {
  const std::scoped_lock lock(mutex_);
  replaced_[process].push_back(replaced);
  replacement_.notify_one();
}

std::map<pid_t, std::vector<Extent>> FutexRestarts::await_replacements() {
  std::unique_lock lock(mutex_);
  replacement_.wait(lock, [this] { return !replaced_.empty(); });
  return std::exchange(replaced_, {});
}

void FutexRestarts::serve() {
  for (;;) {
    const auto replaced = await_replacements();
    std::this_thread::sleep_for(kTimeToFallAsleep);
    for (const auto& [process, all] : replaced) {
      for (std::span rest(all); !rest.empty();) {
        const auto some = rest.first(std::min(rest.size(), tracer::kMaxRanges));
        // This fails only if the process has gone.
        std::ignore =
            tracer_.tell_tracer(tracer::Op::kRestartFutexWaits, process, {}, std::as_bytes(some));
        rest = rest.subspan(some.size());
      }
    }
  }
}

}  // namespace devgate::adoption
