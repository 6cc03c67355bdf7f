// The listeners of one sandbox, and the threads that wait on them. A container has one listener for
// each process that its runtime starts.
#pragma once

#include <pthread.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "proxy/os/listener.h"

namespace devgate::frontend {

// Its threads are never joined, so it must last as long as the process.
class Listeners {
 public:
  static constexpr size_t kMaxListeners = 128;

  struct ThreadInfo {
    size_t thread = 0;        // below `max_threads`, and unique among live threads
    bool overloaded = false;  // no other thread waits on this listener, so this one must not block
  };
  using Handler = std::function<void(const os::Listener&, const os::Notification&, ThreadInfo)>;

  Listeners(size_t max_threads, Handler handler);

  // Serves `listener` until the last task under its filter exits. EMFILE means too many listeners.
  SysResult<> add(os::UniqueFd listener);

 private:
  struct ListenerState {
    explicit ListenerState(os::UniqueFd descriptor) : listener(std::move(descriptor)) {}

    os::Listener listener;
    std::atomic<size_t> idle = 0;
    std::atomic<size_t> calls_with_spares = 0;
    size_t threads = 0;           // `threads` and `started` are guarded by mutex_
    std::set<pthread_t> started;  // the threads that can be signalled
  };

  bool add_thread(const std::shared_ptr<ListenerState>& served);
  void serve(const std::shared_ptr<ListenerState>& served, size_t thread);
  void stop_threads(const ListenerState& served);

  size_t max_threads_;
  Handler handler_;
  std::atomic<size_t> threads_ = 0;
  std::mutex mutex_;
  std::vector<size_t> free_threads_;
  size_t listeners_ = 0;
};

}  // namespace devgate::frontend
