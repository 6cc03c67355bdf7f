// What pinned memory costs a program. It runs in a sandbox, and natively as the control.

#include <latch>
#include <list>

#include "tests/bench/timing.h"
#include "tests/programs/workloads/dma_scenarios.h"
#include "tests/programs/workloads/proc_self.h"

namespace {

using namespace bench;
using namespace dma_scenarios;

double Median(size_t count, const std::function<void()>& work) {
  std::vector<double> samples(count);
  for (double& sample : samples) sample = Time(work);
  return Percentile(samples, 50);
}

// The time runs until the child does, since either side might make a copy.
std::pair<double, double> TimeAndBytesOfFork() {
  const Fd running = NewEventFd();
  const Fd own_bytes = NewEventFd();
  const Fd timed = NewEventFd();
  pid_t child = 0;
  const double time = Time([&] {
    child = Fork([&] {
      eventfd_write(running.get(), 1);
      tpu_client::AwaitInterrupt(timed.get());
      eventfd_write(own_bytes.get(), OwnBytes());
    });
    tpu_client::AwaitInterrupt(running.get());
  });
  eventfd_write(timed.get(), 1);
  const auto bytes = static_cast<double>(tpu_client::AwaitInterrupt(own_bytes.get()));
  Expect(Reap(child) == 0, "the child failed");
  return {time, bytes};
}

void Forks(size_t size, Phase phase) {
  Device device;
  const auto memory = Filled(Map(size), 'p');
  if (phase == Phase::kPinned) Advise(memory, MADV_DONTFORK);
  BringTo(phase, device, memory);
  auto [first, most_bytes] = TimeAndBytesOfFork();
  std::vector<double> later;
  for (int i = 0; i < 9; ++i) {
    const auto [time, bytes] = TimeAndBytesOfFork();
    later.push_back(time);
    most_bytes = std::max(most_bytes, bytes);
  }
  Expect(memory.front() == 'p' && memory.back() == 'p', "the bytes changed");
  Tell({{"first", first}, {"later", Percentile(later, 50)}, {"own", most_bytes}});
}

// Gives touched pages that have never been pinned. The gaps keep their mappings from merging.
class FreshPages {
 public:
  explicit FreshPages(size_t count) : rest_(Map(2 * count * kPage)) {}

  std::span<char> Next() {
    const auto page = std::exchange(rest_, rest_.subspan(2 * kPage)).first(kPage);
    page.front() = 'p';
    return page;
  }

 private:
  std::span<char> rest_;
};

// All threads but the one that maps are asleep.
void Fresh(size_t threads, size_t buffers) {
  Device device;
  FreshPages pages(buffers);
  std::vector<double> pins;
  std::vector<double> unpins;
  std::latch done(1);
  std::list<Sibling> sleepers;
  while (sleepers.size() + 1 < threads) sleepers.emplace_back([&] { done.wait(); });
  const int failed = Report([&] {
    while (pins.size() < buffers) {
      const auto page = pages.Next();
      Pin pin;
      pins.push_back(Time([&] { pin = device.PinMemory(page); }));
      unpins.push_back(Time([&] { device.Unpin(pin); }));
    }
  });
  done.count_down();
  Expect(failed == 0, "a buffer could not be mapped");
  Tell({{"map", Percentile(pins, 50)}, {"unmap", Percentile(unpins, 50)}});
}

// Reports after each tenth.
void Many(size_t buffers) {
  Device device;
  FreshPages pages(buffers);
  const size_t each = buffers / 10;
  for (int tenth = 0; tenth < 10; ++tenth) {
    double time = 0;
    for (size_t i = 0; i < each; ++i) {
      const auto page = pages.Next();
      time += Time([&] { BringTo(Phase::kUnmapped, device, page); });
    }
    Tell({{"time", time / static_cast<double>(each)},
          {"mappings", static_cast<double>(CountMappings())}});
  }
}

void TellOtherWork(size_t samples) {
  const auto other = Map(kPage);
  const auto drop = [&] {
    other.front() = 'p';
    Advise(other, MADV_DONTNEED);
  };
  Tell({{"madvise", Median(samples, drop)},
        {"thread", Median(samples, [] { std::thread([] {}).join(); })},
        {"signal", Median(samples, [] { Check(raise(SIGUSR1), "raise"); })}});
}

// Reports before anything is pinned, and again while something is.
void Meanwhile(size_t samples) {
  Handle(SIGUSR1, [](int) {}, 0);
  Device device;
  TellOtherWork(samples);
  device.PinMemory(Filled(Map(kMiB), 'p'));
  TellOtherWork(samples);
}

}  // namespace

int main(int count, char** words) {
  const auto number = [&](int place) {
    Expect(place < count, "a number is missing");
    return std::stoul(words[place]);
  };
  const std::map<std::string, std::function<void()>> modes{
      {"fork-unmapped", [&] { Forks(number(2), Phase::kUnmapped); }},
      {"fork-dontfork", [&] { Forks(number(2), Phase::kPinned); }},
      {"fresh", [&] { Fresh(number(2), number(3)); }},
      {"many", [&] { Many(number(2)); }},
      {"meanwhile", [&] { Meanwhile(number(2)); }}};
  return Report([&] {
    Expect(count > 1 && modes.contains(words[1]),
           "arguments: fork-unmapped BYTES | fork-dontfork BYTES | fresh THREADS BUFFERS | "
           "many BUFFERS | meanwhile SAMPLES");
    modes.at(words[1])();
  });
}
