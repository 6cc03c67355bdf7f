#include "tools/common/progress_bar.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "proxy/os/files.h"

namespace devgate::common {
namespace {

constexpr std::chrono::milliseconds kPeriod{100};
constexpr int kWidth = 30;

}  // namespace

ProgressBar::ProgressBar(uint64_t total_bytes)
    : total_(total_bytes),
      due_(::isatty(STDERR_FILENO) == 1 && total_bytes > 0 ? Clock::now() + kPeriod
                                                           : Clock::time_point::max()) {}

void ProgressBar::show(uint64_t done_bytes, uint64_t records) {
  const Clock::time_point now = Clock::now();
  if (now < due_) return;
  due_ = now + kPeriod;
  shown_ = true;
  const double part =
      static_cast<double>(std::min(done_bytes, total_)) / static_cast<double>(total_);
  const std::string bar(static_cast<size_t>(part * kWidth), '#');
  std::ignore = os::write_all(STDERR_FILENO, fmt::format("\r[{:{}}] {:3.0f}%  {} records", bar,
                                                         kWidth, 100 * part, records));
}

void ProgressBar::erase() {
  if (std::exchange(shown_, false)) std::ignore = os::write_all(STDERR_FILENO, "\r\x1b[K");
}

}  // namespace devgate::common
