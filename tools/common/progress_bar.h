#pragma once

#include <chrono>
#include <cstdint>

namespace devgate::common {

// The bar appears on standard error if that is a terminal, once the work has taken a moment.
class ProgressBar {
 public:
  explicit ProgressBar(uint64_t total_bytes);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { erase(); }

  // It reads the clock, so call it for each block and not for each record.
  void show(uint64_t done_bytes, uint64_t records);
  // Call this before printing anything else.
  void erase();

 private:
  using Clock = std::chrono::steady_clock;

  uint64_t total_;
  Clock::time_point due_;
  bool shown_ = false;
};

}  // namespace devgate::common
