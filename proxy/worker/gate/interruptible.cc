#include "proxy/worker/gate/interruptible.h"

#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <system_error>
#include <thread>

namespace devgate::gate {

void interrupt_thread(pthread_t thread) {
  static std::once_flag installed;
  std::call_once(installed, [] {
    struct sigaction action{};  // without SA_RESTART
    action.sa_handler = [](int) {};
    ::sigaction(SIGUSR1, &action, nullptr);
  });
  ::pthread_kill(thread, SIGUSR1);
}

SysResult<int64_t> run_interruptibly(const std::function<SysResult<int64_t>()>& call,
                                     const std::function<bool()>& cancelled) {
  // A runtime may wait for as long as it runs, so a long wait is polled less often.
  static constexpr std::chrono::milliseconds kFirstPeriod{10};
  static constexpr std::chrono::milliseconds kLongestPeriod{200};
  const auto watch = [&, sleeper = ::pthread_self()](const std::stop_token& returned) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any timer;
    bool cancelling = false;
    for (auto period = kFirstPeriod;;) {
      timer.wait_for(lock, returned, period, [] { return false; });
      if (returned.stop_requested()) return;
      cancelling = cancelling || cancelled();
      if (cancelling) interrupt_thread(sleeper);
      period = cancelling ? kFirstPeriod : std::min(period + (period / 10), kLongestPeriod);
    }
  };
  std::jthread watcher;
  try {
    watcher = std::jthread(watch);
  } catch (const std::system_error&) {
    return fail(ENOMEM);
  }
  return call();
}

}  // namespace devgate::gate
