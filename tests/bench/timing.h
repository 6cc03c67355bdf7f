// Timing, and the talk with the driver: a program prints a line of JSON and waits for a line back,
// so that the driver can read every process's counters while nothing runs.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <initializer_list>
#include <utility>
#include <vector>

#include "tests/programs/workloads/workload.h"

namespace bench {

using namespace workload;
using Clock = std::chrono::steady_clock;

inline void Tell(std::initializer_list<std::pair<const char*, double>> figures) {
  const char* separator = "";
  std::printf("{");
  for (const auto& [name, value] : figures) {
    std::printf("%s\"%s\": %.3f", std::exchange(separator, ", "), name, value);
  }
  std::printf("}\n");
  Check(std::fflush(stdout), "fflush");
  Expect(std::getchar() == '\n', "the driver has gone");
}

// In nanoseconds, with the cost of reading the clock.
template <class Work>
double Time(const Work& work) {
  const auto start = Clock::now();
  work();
  return std::chrono::duration<double, std::nano>(Clock::now() - start).count();
}

inline double Percentile(std::vector<double>& samples, size_t percent) {
  Expect(!samples.empty(), "nothing was timed");
  const auto place = samples.begin() + static_cast<ptrdiff_t>(samples.size() * percent / 100);
  std::ranges::nth_element(samples, place);
  return *place;
}

// What Time adds to each sample: a tenth of a native ioctl or more.
inline double ClockCost() {
  std::vector<double> samples(2000);
  for (double& sample : samples) sample = Time([] {});
  return Percentile(samples, 50);
}

}  // namespace bench
