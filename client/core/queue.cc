#include "client/core/queue.h"

#include "client/core/boundary.h"

namespace devgate::library {

Status Queue::start() {
  RETURN_IF_FAILED(make_eventfd(cancel_));
  const SignalsBlocked blocked;
  thread_ = std::thread([self = shared_from_this()] { self->run(); });
  runner_ = thread_.get_id();
  return nullptr;
}

void Queue::stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  ::eventfd_write(cancel_.get(), 1);
  if (runner_ == std::this_thread::get_id()) {
    thread_.detach();
  } else {
    thread_.join();
  }
}

void Queue::add(Step step) {
  const std::scoped_lock lock(mutex_);
  steps_.push_back(std::move(step));
  ++added_;
  wake_.notify_one();
}

void Queue::add_wait_for(Queue& other) {
  struct Mark {  // protected by this queue's mutex
    bool reached = false;
    Status failed;
  };
  const auto mark = std::make_shared<Mark>();
  // The mark is queued before the wait, so no set of waits can form a cycle.
  other.add([mark, self = shared_from_this()](const devgate_status* failed) -> Status {
    const std::scoped_lock lock(self->mutex_);
    mark->failed = catch_exceptions([&] { return copy_of(failed); });
    mark->reached = true;
    self->wake_.notify_one();
    return nullptr;
  });
  add([mark, this](const devgate_status* failed) -> Status {
    if (failed) return nullptr;
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [&] { return mark->reached || stopping_; });
    return mark->reached ? std::move(mark->failed) : cancelled();
  });
}

Status Queue::synchronize() {
  if (runner_ == std::this_thread::get_id()) {
    return bad_argument("A callback cannot wait for its own stream.", EDEADLK);
  }
  std::unique_lock lock(mutex_);
  progress_.wait(lock, [this, target = added_] { return ended_ >= target; });
  return copy_of(failed_.get());
}

void Queue::run() {
  std::unique_lock lock(mutex_);
  for (;;) {
    wake_.wait(lock, [this] { return stopping_ || !steps_.empty(); });
    if (steps_.empty()) return;
    if (stopping_ && !failed_) failed_ = catch_exceptions(cancelled);
    Step step = std::move(steps_.front());
    steps_.pop_front();
    lock.unlock();
    Status outcome = catch_exceptions([&] { return step(failed_.get()); });
    step = nullptr;  // releases the step's objects before its end is announced
    lock.lock();
    if (!failed_) failed_ = std::move(outcome);
    ++ended_;
    progress_.notify_all();
  }
}

}  // namespace devgate::library
