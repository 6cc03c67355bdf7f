// A sandbox's totals. They lie in a file that the worker maps, so they outlive it.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>

namespace devgate::ipc {

struct RuleCount {
  uint64_t denials = 0;
  std::array<char, 64> rule{};  // padded with zeros, or cut short; set before the first count
};

// A histogram of a sample of calls, timed from the gate's receiving a call to its reply.
struct Latencies {
  using Time = std::chrono::nanoseconds;
  static constexpr uint64_t kOneCallIn = 61;  // a prime, so as not to fall in step with a loop
  static constexpr std::array kBounds{Time(250),         Time(1'000),         Time(2'500),
                                      Time(10'000),      Time(25'000),        Time(100'000),
                                      Time(250'000),     Time(1'000'000),     Time(10'000'000),
                                      Time(100'000'000), Time(1'000'000'000), Time(10'000'000'000)};

  uint64_t nanoseconds = 0;
  std::array<uint64_t, kBounds.size() + 1> calls{};  // by the first bound that each is within
};

// Add fields only at the end. Fields that an older, shorter file lacks read as zero.
struct Counters {
  uint64_t version = 1;
  uint64_t calls = 0;
  uint64_t denials = 0;
  uint64_t unrecorded = 0;    // requests whose audit record could not be written
  uint64_t pinned_bytes = 0;  // the current amount, not a total
  Latencies latencies;
  std::array<RuleCount, 48> by_rule;  // for the first rules that denied anything
  uint64_t by_other_rules = 0;
  uint64_t quiet_denials = 0;  // of `denials`, those that programs expect
  uint64_t quiet_rules = 0;    // a bit for each entry of `by_rule`
};

// During an upgrade a worker may map an older broker's file, and only its first page is there.
static_assert(sizeof(Counters) <= 4096);

}  // namespace devgate::ipc
