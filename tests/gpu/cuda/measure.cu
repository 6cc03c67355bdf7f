// Answers each name on standard input with that measurement, so that two processes can take turns.
#include <algorithm>
#include <ctime>
#include <iostream>
#include <map>
#include <string>

#include "support.h"

namespace {

__global__ void nothing() {}

template <typename Action>
double microseconds(Action action, clockid_t clock = CLOCK_MONOTONIC) {
  timespec start, end;
  clock_gettime(clock, &start);
  action();
  clock_gettime(clock, &end);
  return (end.tv_sec - start.tv_sec) * 1e6 + (end.tv_nsec - start.tv_nsec) / 1e3;
}

template <typename Action>
double median_microseconds(int count, Action action) {
  std::vector<double> times(count);
  for (double& time : times) time = microseconds(action);
  std::sort(times.begin(), times.end());
  return times[count / 2];
}

// Only the first request of a process creates a context.
double context() {
  const auto initialise = DRIVER(cuInit);
  const double time = microseconds([&] {
    CHECK(initialise(0));
    CUcontext primary;
    CHECK(DRIVER(cuDevicePrimaryCtxRetain)(&primary, 0));
  });
  CHECK(cudaSetDevice(0));
  return time / 1e3;
}

double launch() {
  return median_microseconds(10000, [] {
    nothing<<<1, 1>>>();
    CHECK(cudaDeviceSynchronize());
  });
}

double copy() {
  constexpr std::size_t kSize = 128 << 20;
  void *host, *device;
  CHECK(cudaMallocHost(&host, kSize));
  CHECK(cudaMalloc(&device, kSize));
  const double time = median_microseconds(
      25, [&] { CHECK(cudaMemcpy(device, host, kSize, cudaMemcpyHostToDevice)); });
  CHECK(cudaFree(device));
  CHECK(cudaFreeHost(host));
  return kSize / time / 1e3;
}

double allocate() {
  return median_microseconds(300, [] {
    void* device;
    CHECK(cudaMalloc(&device, 64 << 20));
    CHECK(cudaFree(device));
  });
}

double memory_info() {
  return median_microseconds(3000, [] {
    std::size_t free, total;
    CHECK(cudaMemGetInfo(&free, &total));
  });
}

void block_for(std::uint64_t kernel_microseconds) {
  static cudaEvent_t event = nullptr;
  if (event == nullptr) {
    CHECK(cudaEventCreateWithFlags(&event, cudaEventBlockingSync | cudaEventDisableTiming));
  }
  spin(kernel_microseconds);
  CHECK(cudaEventRecord(event));
  CHECK(cudaEventSynchronize(event));
}

// There are few enough waits to end in time even if each lasts until libcuda's 100 ms timeout.
double blocking_wait() {
  return median_microseconds(101, [] { block_for(200); });
}

double idle_percent() {
  constexpr int kWait = 500'000;
  return 100 * microseconds([] { block_for(kWait); }, CLOCK_PROCESS_CPUTIME_ID) / kWait;
}

double pin() {
  void* host;
  const double time = microseconds([&] { CHECK(cudaMallocHost(&host, 1 << 30)); });
  CHECK(cudaFreeHost(host));
  return time / 1e3;
}

void measure() {
  const std::map<std::string, double (*)()> measurements = {{"context", context},
                                                            {"launch", launch},
                                                            {"copy", copy},
                                                            {"allocate", allocate},
                                                            {"memory-info", memory_info},
                                                            {"wait", blocking_wait},
                                                            {"idle", idle_percent},
                                                            {"pin", pin}};
  std::printf("0\n");
  for (std::string name; std::cin >> name;) std::printf("%f\n", measurements.at(name)());
}

const CudaCase kCase{"measure", measure};

}  // namespace
