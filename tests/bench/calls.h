// The loop that measures each row of the latency table, so that all are measured alike.
#pragma once

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#include <atomic>
#include <cstdint>
#include <fstream>
#include <future>
#include <string>

#include "tests/bench/timing.h"

namespace bench {

struct Options {
  std::string mode;
  std::string node;
  uint64_t size = 0;    // what BLKGETSIZE64 must give
  std::string scratch;  // a path that the program may create
  std::chrono::milliseconds duration{};
  size_t threads = 1;
};

inline int Main(int count, char** words, void (*run)(const Options&)) {
  return Report([&] {
    Expect(count == 7, "arguments: MODE NODE SIZE SCRATCH MILLISECONDS THREADS");
    run({words[1], words[2], std::stoull(words[3]), words[4],
         std::chrono::milliseconds(std::stol(words[5])), std::stoul(words[6])});
  });
}

inline void ExpectSize(uint64_t size, const Options& options) {
  Expect(size == options.size, "BLKGETSIZE64 gave the wrong size");
}

inline void AskSize(int fd, const Options& options) {
  uint64_t size = 0;
  Check(ioctl(fd, BLKGETSIZE64, &size), "BLKGETSIZE64");
  ExpectSize(size, options);
}

// The preload library falls back to the seccomp trap, which must not be timed as the ring.
inline void ExpectRing() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/memfd:") != std::string::npos) return;
  }
  throw std::runtime_error("no ring is mapped, so the call took another frontend");
}

// In a child that ends when this process does.
inline void StartServer(const std::function<void()>& serve) {
  const pid_t parent = getpid();
  Fork([&] {
    Check(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
    if (getppid() == parent) serve();
  });
}

inline void OnThreads(size_t threads, const std::function<void(size_t)>& work) {
  std::vector<std::future<void>> others;
  for (size_t i = 1; i < threads; ++i) others.push_back(std::async(std::launch::async, work, i));
  work(0);
  for (auto& other : others) other.get();
}

// Gives the number of calls made. It seldom reads the clock.
template <class Call>
double Repeat(size_t threads, Clock::duration duration, const Call& call) {
  constexpr uint64_t kRun = 32;
  std::atomic<uint64_t> total = 0;
  const auto end = Clock::now() + duration;
  OnThreads(threads, [&](size_t) {
    uint64_t made = 0;
    do {
      for (uint64_t i = 0; i < kRun; ++i) call();
      made += kRun;
    } while (Clock::now() < end);
    total += made;
  });
  return static_cast<double>(total);
}

template <class Call>
std::vector<double> TimeEach(size_t threads, Clock::duration duration, const Call& call) {
  std::vector<std::vector<double>> each(threads);
  const auto end = Clock::now() + duration;
  OnThreads(threads, [&](size_t thread) {
    std::vector<double> samples;
    do {
      samples.push_back(Time(call));
    } while (Clock::now() < end);
    each[thread] = std::move(samples);
  });
  std::vector<double> all;
  for (const auto& samples : each) all.insert(all.end(), samples.begin(), samples.end());
  return all;
}

// `call` makes `batch` ioctls, and throws unless each gave the right answer.
template <class Call>
void Measure(const Options& options, const Call& call, double batch = 1) {
  Repeat(options.threads, options.duration / 4, call);
  Tell({});

  double calls = 0;
  const double elapsed = Time([&] { calls = Repeat(options.threads, options.duration, call); });
  Tell({{"calls", calls * batch}, {"elapsed", elapsed}});

  const double clock = ClockCost();
  std::vector<double> samples = TimeEach(options.threads, options.duration, call);
  Tell({{"p50", (Percentile(samples, 50) - clock) / batch},
        {"p99", (Percentile(samples, 99) - clock) / batch}});
}

}  // namespace bench
