#include "client/core/timer.h"

#include "client/core/boundary.h"

using namespace devgate::library;

void Timer::start() {
  const std::scoped_lock lock(mutex_);
  started_ = std::chrono::steady_clock::now();
  elapsed_.reset();
}

void Timer::stop() {
  const std::scoped_lock lock(mutex_);
  if (started_) elapsed_ = std::chrono::steady_clock::now() - *started_;
}

Status Timer::elapsed(int64_t& nanoseconds) {
  const std::scoped_lock lock(mutex_);
  if (!elapsed_)
    return failure(EAGAIN, "client.not-ready", "The timer has not started and stopped.");
  nanoseconds = elapsed_->count();
  return nullptr;
}

devgate_status* devgate_timer_create(devgate_platform* platform, devgate_timer** timer) {
  return create(platform, timer, [](devgate_timer& made) -> Status {
    made.state = std::make_shared<Timer>();
    return nullptr;
  });
}

void devgate_timer_destroy(devgate_timer* timer) { destroy(timer); }

devgate_status* devgate_timer_elapsed(devgate_timer* timer, int64_t* nanoseconds) {
  const auto work = [&] {
    return nanoseconds ? timer->state->elapsed(*nanoseconds)
                       : bad_argument("The output pointer is null.");
  };
  return enter(work, timer);
}
