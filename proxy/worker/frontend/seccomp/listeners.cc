#include "proxy/worker/frontend/seccomp/listeners.h"

#include <chrono>

#include "proxy/os/process.h"
#include "proxy/os/socket.h"
#include "proxy/worker/gate/interruptible.h"

namespace devgate::frontend {
namespace {

// The kernel wakes every idle thread for each call, so a listener keeps few spare threads. Extra
// ones exit after kCallsBeforeEnding calls in a row, or at once if threads are running short.
constexpr size_t kSpareThreads = 2;
constexpr size_t kCallsBeforeEnding = 64;

}  // namespace

Listeners::Listeners(size_t max_threads, Handler handler)
    : max_threads_(max_threads), handler_(std::move(handler)) {
  while (max_threads > 0) free_threads_.push_back(--max_threads);
}

SysResult<> Listeners::add(os::UniqueFd listener) {
  const auto served = std::make_shared<ListenerState>(std::move(listener));
  {
    const std::scoped_lock lock(mutex_);
    if (listeners_ == kMaxListeners) return fail(EMFILE);
    ++listeners_;
  }
  if (!add_thread(served)) {
    const std::scoped_lock lock(mutex_);
    --listeners_;
    return fail(ENOMEM);
  }
  // If this thread fails to start, the only cost is that on an older kernel the listener's threads
  // keep waiting.
  std::ignore = os::start_thread([this, served] { stop_threads(*served); });
  return {};
}

bool Listeners::add_thread(const std::shared_ptr<ListenerState>& served) {
  const std::scoped_lock lock(mutex_);
  if (free_threads_.empty()) return false;
  const size_t thread = free_threads_.back();
  ++served->idle;
  if (!os::start_thread([this, served, thread] { serve(served, thread); })) {
    --served->idle;
    return false;
  }
  free_threads_.pop_back();
  ++threads_;
  ++served->threads;
  return true;
}

// The thread that receives a call also makes it. One is always left to receive the next, so a call
// that blocks holds up no other.
void Listeners::serve(const std::shared_ptr<ListenerState>& served, size_t thread) {
  std::unique_lock lock(mutex_);
  served->started.insert(::pthread_self());
  lock.unlock();
  for (;;) {
    const auto notification = served->listener.receive();
    const bool was_last = --served->idle == 0;
    if (!notification) break;
    handler_(served->listener, *notification, {thread, was_last && !add_thread(served)});
    const bool is_spare = served->idle >= kSpareThreads;
    served->calls_with_spares = is_spare ? served->calls_with_spares + 1 : 0;
    if (is_spare && (threads_ > max_threads_ / 2 || served->calls_with_spares > kCallsBeforeEnding))
      break;
    ++served->idle;
  }
  lock.lock();
  served->started.erase(::pthread_self());
  free_threads_.push_back(thread);
  --threads_;
  if (--served->threads == 0) --listeners_;
}

// Ends the threads of a listener that has hung up. They are signalled only when all are idle, so
// that no driver call is interrupted.
void Listeners::stop_threads(const ListenerState& served) {
  os::await_hang_up(served.listener.descriptor());
  for (;;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    const std::scoped_lock lock(mutex_);
    if (served.threads == 0) return;
    if (served.idle != served.threads) continue;
    for (const pthread_t thread : served.started) gate::interrupt_thread(thread);
  }
}

}  // namespace devgate::frontend
