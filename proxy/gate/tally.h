// How a worker adds to the counters that only metrics read. Other processes read at any time.
#pragma once

#include <algorithm>
#include <atomic>
#include <string_view>

#include "proxy/gate/counters.h"

namespace devgate {

// For one writer at a time.
inline uint64_t& denials_by(std::string_view rule, Counters& counters) {
  RuleCount wanted;
  rule.copy(wanted.rule.data(), wanted.rule.size());
  for (RuleCount& entry : counters.by_rule) {
    if (entry.denials == 0) {
      entry.rule = wanted.rule;
      std::atomic_signal_fence(std::memory_order_release);  // x86 keeps stores in order
    }
    if (entry.rule == wanted.rule) return entry.denials;
  }
  return counters.by_other_rules;
}

// Lasts as long as a call. Unless that is one of the sample, it does not read the clock.
class LatencySample {
 public:
  explicit LatencySample(Counters& counters) {
    const uint64_t calls = std::atomic_ref(counters.calls).load(std::memory_order_relaxed);
    if (calls % Latencies::kOneCallIn != 0) return;
    latencies_ = &counters.latencies;
    start_ = Clock::now();
  }
  LatencySample(const LatencySample&) = delete;
  LatencySample& operator=(const LatencySample&) = delete;
  LatencySample(LatencySample&&) = delete;
  LatencySample& operator=(LatencySample&&) = delete;

  ~LatencySample() {
    if (latencies_ == nullptr) return;
    const Latencies::Time taken = Clock::now() - start_;
    const auto passed = std::ranges::count_if(Latencies::kBounds,
                                              [&](Latencies::Time bound) { return taken > bound; });
    std::atomic_ref(latencies_->calls[static_cast<size_t>(passed)]) += 1;
    std::atomic_ref(latencies_->nanoseconds) += static_cast<uint64_t>(taken.count());
  }

 private:
  using Clock = std::chrono::steady_clock;

  Latencies* latencies_ = nullptr;
  Clock::time_point start_;
};

}  // namespace devgate
