// Bounded polling, while other processes work on a device.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <thread>

namespace devgate::os {

// Gives whether the client that made the request has gone away.
using Cancelled = std::function<bool()>;

class Backoff {
 public:
  explicit Backoff(Cancelled cancelled = {}) : cancelled_(std::move(cancelled)) {}

  // Sleeps for a time that grows with the total wait. Gives false at once if `bound` has passed.
  bool pause(std::chrono::milliseconds bound) const {
    using std::chrono::milliseconds;
    const auto waited = std::chrono::ceil<milliseconds>(std::chrono::steady_clock::now() - start_);
    if (waited > bound || (cancelled_ && cancelled_())) return false;
    std::this_thread::sleep_for(std::clamp(waited / 8, milliseconds(2), milliseconds(200)));
    return true;
  }

 private:
  Cancelled cancelled_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace devgate::os
