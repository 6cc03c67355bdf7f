#include "proxy/gate/interruptible.h"

#include <pthread.h>

#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <system_error>
#include <thread>

namespace devgate {

SysResult<int64_t> run_interruptibly(const std::function<SysResult<int64_t>()>& call,
                                     const std::function<bool()>& cancelled) {
  static constexpr std::chrono::milliseconds kPeriod{10};
  static std::once_flag installed;
  std::call_once(installed, [] {
    struct sigaction action{};  // without SA_RESTART
    action.sa_handler = [](int) {};
    ::sigaction(SIGUSR1, &action, nullptr);
  });

  const auto watch = [&, sleeper = ::pthread_self()](const std::stop_token& returned) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any timer;
    for (bool cancelling = false;;) {
      timer.wait_for(lock, returned, kPeriod, [] { return false; });
      if (returned.stop_requested()) return;
      cancelling = cancelling || cancelled();
      if (cancelling) ::pthread_kill(sleeper, SIGUSR1);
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

}  // namespace devgate
