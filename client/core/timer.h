// The time between two marks.
#pragma once

#include <chrono>
#include <optional>

#include "client/core/connection.h"

namespace devgate::library {

class Timer {
 public:
  void start();
  void stop();
  Status elapsed(int64_t& nanoseconds);

 private:
  std::mutex mutex_;
  std::optional<std::chrono::steady_clock::time_point> started_;
  std::optional<std::chrono::nanoseconds> elapsed_;
};

}  // namespace devgate::library

// NOLINTNEXTLINE(readability-identifier-naming)
struct devgate_timer : devgate::library::Object<devgate::library::Timer> {};
