// Limits one device's calls by one rate rule.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <string>

#include "policy/rules/policy.h"

namespace devgate::gate {

class RateLimiter {
 public:
  using Clock = std::chrono::steady_clock;

  // Each call books its share of the period, and none is booked more than a period ahead.
  Checked<> take(const policy::Rate& rate, Clock::time_point now) {
    const auto share = Clock::duration(rate.period) / static_cast<Clock::rep>(rate.count);
    Clock::time_point booked = booked_until_.load();
    while (std::max(booked, now) + share <= now + rate.period) {
      if (booked_until_.compare_exchange_weak(booked, std::max(booked, now) + share)) return {};
    }
    return refuse(rate.rule, "limit=" + std::to_string(rate.count) + " in " +
                                 std::to_string(rate.period.count()) + " s");
  }

 private:
  std::atomic<Clock::time_point> booked_until_;
};

}  // namespace devgate::gate
