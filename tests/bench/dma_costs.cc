// What it costs to give private memory to the TPU model: the first time, and again.

#include <sys/syscall.h>

#include <cstring>

#include "tests/bench/timing.h"
#include "tests/programs/workloads/tpu_client.h"

namespace {

using namespace bench;
using namespace tpu_client;

constexpr char kFill = 0x5a;

std::span<char> Filled(size_t size) {
  const std::span<char> memory = Map(size);
  std::memset(memory.data(), kFill, size);
  return memory;
}

// Adopts `ranges` pages and leaves them mapped, then maps one after another a second time.
void Remap(size_t ranges) {
  constexpr size_t kSamples = 2000;
  constexpr size_t kStep = 7919;  // a prime, to jump about
  const Tpu tpu;
  // The gaps keep the ranges from merging.
  const std::span<char> memory = Filled(2 * ranges * kPage);
  const auto range = [&](size_t i) { return memory.subspan(2 * (i % ranges) * kPage, kPage); };
  for (size_t i = 0; i < ranges; ++i) tpu.MapBuffer(range(i), i * kPage);

  const uint64_t spare = ranges * kPage;
  std::vector<double> plain;
  std::vector<double> again;
  for (size_t i = 0; i < kSamples; ++i) {
    plain.push_back(Time([&] { Check(Poke(tpu.fd()), "CLEAR_INTERRUPT_COUNTS"); }));
    again.push_back(Time([&] { tpu.MapBuffer(range(i * kStep), spare); }));
    if (i == 0) Expect(tpu.DeviceSees(spare, kPage, kFill), "the device sees other bytes");
    tpu.UnmapBuffer(kPage, spare);
  }
  const double clock = ClockCost();
  Tell({{"plain", Percentile(plain, 50) - clock}, {"again", Percentile(again, 50) - clock}});
}

// Maps and unmaps one buffer while nothing else is pinned, as a program does for each transfer.
void Again(size_t size) {
  const size_t samples = size > kPage ? 300 : 2000;
  const Tpu tpu;
  const std::span<char> memory = Filled(size);
  // Neither the preload library nor, before anything is pinned, a tracer sees this one.
  const auto trap = [&] {
    long result = SYS_ioctl;
    asm volatile("syscall"
                 : "+a"(result)
                 : "D"(tpu.fd()), "S"(GASKET_IOCTL_CLEAR_INTERRUPT_COUNTS), "d"(0)
                 : "rcx", "r11", "memory");
    Expect(result == 0, "a trapped ioctl failed");
  };
  const auto cycle = [&] {
    tpu.MapBuffer(memory, 0);
    tpu.UnmapBuffer(size, 0);
  };

  std::vector<double> plain(samples);
  std::vector<double> again(samples);
  for (double& sample : plain) sample = Time(trap);
  cycle();
  for (double& sample : again) sample = Time(cycle);
  tpu.MapBuffer(memory, 0);
  Expect(tpu.DeviceSees(size - kPage, kPage, kFill), "the device sees other bytes");
  const double clock = ClockCost();
  Tell({{"plain", Percentile(plain, 50) - clock}, {"again", Percentile(again, 50) - clock}});
}

void Adopt(size_t size) {
  const Tpu tpu;
  const std::span<char> memory = Filled(size);
  const std::span<char> fresh = Map(size);
  const double copy = Time([&] { std::memcpy(fresh.data(), memory.data(), size); });
  Expect(fresh.back() == kFill, "memcpy copied nothing");
  Check(munmap(fresh.data(), size), "munmap");
  Tell({{"memcpy", copy}});

  Tell({{"adopt", Time([&] { tpu.MapBuffer(memory, 0); })}});
  for (size_t at = 0; at < size; at += kPage) Expect(memory[at] == kFill, "a page was lost");
  Expect(tpu.DeviceSees(size - kPage, kPage, kFill), "the device sees other bytes");
}

}  // namespace

int main(int count, char** words) {
  return Report([&] {
    Expect(count == 3, "arguments: remap RANGES | again BYTES | adopt BYTES");
    const std::map<std::string, void (*)(size_t)> modes{
        {"remap", Remap}, {"again", Again}, {"adopt", Adopt}};
    modes.at(words[1])(std::stoul(words[2]));
  });
}
