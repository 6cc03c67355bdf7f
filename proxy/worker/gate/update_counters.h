// Updates the counters that only metrics use. Other processes read them at any time.
#pragma once

#include <algorithm>
#include <atomic>

#include "policy/base/rule.h"
#include "proxy/ipc/counters.h"

namespace devgate::gate {

// Returns the denial counter of `rule`. Only one thread may call this at a time.
inline uint64_t& denials_by(const Rule& rule, ipc::Counters& counters) {
  ipc::RuleCount wanted;
  rule.id.copy(wanted.rule.data(), wanted.rule.size());
  for (size_t index = 0; index < counters.by_rule.size(); ++index) {
    ipc::RuleCount& entry = counters.by_rule.at(index);
    if (entry.denials == 0) {
      entry.rule = wanted.rule;
      if (rule.quiet) counters.quiet_rules |= uint64_t{1} << index;
      std::atomic_signal_fence(std::memory_order_release);  // x86 keeps stores in order
    }
    if (entry.rule == wanted.rule) return entry.denials;
  }
  return counters.by_other_rules;
}

// Times one call, from construction to destruction. It reads the clock only for sampled calls.
class LatencySample {
 public:
  explicit LatencySample(ipc::Counters& counters) {
    const uint64_t calls = std::atomic_ref(counters.calls).load(std::memory_order_relaxed);
    if (calls % ipc::Latencies::kOneCallIn != 0) return;
    latencies_ = &counters.latencies;
    start_ = Clock::now();
  }
  LatencySample(const LatencySample&) = delete;
  LatencySample& operator=(const LatencySample&) = delete;
  LatencySample(LatencySample&&) = delete;
  LatencySample& operator=(LatencySample&&) = delete;

  ~LatencySample() {
    if (latencies_ == nullptr) return;
    const ipc::Latencies::Time taken = Clock::now() - start_;
    const auto passed = std::ranges::count_if(
        ipc::Latencies::kBounds, [&](ipc::Latencies::Time bound) { return taken > bound; });
    std::atomic_ref(latencies_->calls[static_cast<size_t>(passed)]) += 1;
    std::atomic_ref(latencies_->nanoseconds) += static_cast<uint64_t>(taken.count());
  }

 private:
  using Clock = std::chrono::steady_clock;

  ipc::Latencies* latencies_ = nullptr;
  Clock::time_point start_;
};

}  // namespace devgate::gate
