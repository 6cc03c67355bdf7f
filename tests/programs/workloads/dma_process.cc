// DMA of private memory leaves no lasting mark on the process: no costly or torn forks, no pile of
// mappings, and no tracer.
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>

#include "tests/programs/workloads/dma_scenarios.h"
#include "tests/programs/workloads/proc_self.h"

using namespace dma_scenarios;

namespace {

constexpr size_t kLarge = 16 * kMiB;

void ExpectChildOwnsLittle() {
  InChild([] { Expect(OwnBytes() < kLarge / 2, "the child has a copy of its own"); });
}

void ForkShares() {
  Device device;
  const auto memory = Filled(Map(kLarge), 'p');
  BringTo(Phase::kUnmapped, device, memory);
  ExpectChildOwnsLittle();
  ExpectChildOwnsLittle();
  InChild([&] {
    Expect(IsAll(memory, 'p'), "the child has other bytes");
    Filled(memory.first(kPage), 'c');
  });
  Expect(IsAll(memory, 'p'), "the child's stores reached the parent");
}

void ForkSkipsDontFork() {
  Device device;
  const auto memory = Filled(Map(kLarge), 'p');
  Advise(memory, MADV_DONTFORK);
  const Pin pin = device.PinMemory(memory);
  ExpectChildOwnsLittle();
  device.Fill(pin, 0, kPage, 'd');
  Expect(IsAll(memory.first(kPage), 'd'), "the device lost the parent's pages");
}

// The first buffer is left in `phase`, and each of the others is unmapped before the next.
void ManyBuffers(size_t buffers, Phase phase) {
  // The sandbox keeps about 128 ranges, and each splits a mapping in three.
  constexpr size_t kMostMappings = 400;
  Device device;
  BringTo(phase, device, Filled(Map(kPage), 'p'));
  const auto heap = Map(2 * buffers * kPage);
  const auto buffer = [&](size_t i) { return heap.subspan(2 * i * kPage, kPage); };
  const size_t before = CountMappings();
  for (size_t i = 0; i < buffers; ++i) {
    tpu_client::Register(buffer(i), 0) = i;
    BringTo(Phase::kUnmapped, device, buffer(i));
  }
  const size_t after = CountMappings();
  Expect(after < before + kMostMappings, (std::to_string(after) + " mappings are left").c_str());
  for (size_t i = 0; i < buffers; ++i) {
    Expect(tpu_client::Register(buffer(i), 0) == i, "a buffer lost its bytes");
  }
}

// Tries to attach when asked. TracerPid alone shows 0 for a tracer outside the pid namespace.
// The child is made in advance, since a fork would give the memory back.
class Debugger {
 public:
  Debugger()
      : child_(Fork([this, parent = getpid()] {
          const bool at_once = tpu_client::AwaitInterrupt(asked_.get()) == 1;
          const auto attaches = [&] { return ptrace(PTRACE_SEIZE, parent, nullptr, nullptr) == 0; };
          WaitUntil([&] { return attaches() || (Expect(!at_once, "it cannot attach"), false); },
                    "the tracer's leaving");
        })) {
    prctl(PR_SET_PTRACER, child_);  // Only a kernel with Yama needs this, or takes it.
  }

  void ExpectAttaches(bool at_once) const {
    eventfd_write(asked_.get(), at_once ? 1 : 2);
    Expect(Reap(child_) == 0, "the process is still traced");
  }

 private:
  Fd asked_ = NewEventFd();
  pid_t child_;
};

bool HasPreloadLibrary() {
  return std::ranges::any_of(LinesOf("/proc/self/maps"), [](const std::string& line) {
    return line.find("libdevgate-preload") != std::string::npos;
  });
}

void NoTracer(Phase phase) {
  const Debugger debugger;
  Device device;
  const BusySibling sibling([] { std::this_thread::sleep_for(std::chrono::milliseconds(1)); });
  const Pin pin = BringTo(phase, device, Filled(Map(kPage), 'p'));
  // Without the library, a process is traced while it has private memory pinned, and a little
  // longer.
  const bool followed = !device.is_native() && !HasPreloadLibrary();
  if (phase == Phase::kPinned) {
    InChild([] { Debugger().ExpectAttaches(true); });
    if (followed) device.Unpin(pin);
  }
  debugger.ExpectAttaches(!followed);
}

// To adopt the memory of a file, the tracer stops the other threads. That cuts their waits short.
void NoTracerOnSleeper() {
  static std::array<char, 2 * kPage> in_file{'p'};
  const Debugger debugger;
  const Fd poller(epoll_create1(0), "epoll_create1");
  const Fd done = NewEventFd();
  epoll_event event{.events = EPOLLIN};
  Check(epoll_ctl(poller.get(), EPOLL_CTL_ADD, done.get(), &event), "epoll_ctl");
  const Sibling sibling([&] {
    WaitUntil([] { return StateOf(getpid()) == 'S'; }, "the main thread's sleep");
    Device device;
    const size_t lead = -reinterpret_cast<uintptr_t>(in_file.data()) % kPage;
    BringTo(Phase::kGivenBack, device, std::span(in_file).subspan(lead, kPage));
    debugger.ExpectAttaches(false);
    eventfd_write(done.get(), 1);
  });
  Expect(epoll_wait(poller.get(), &event, 1, -1) == 1, "the wait was cut short");
}

// Each buffer is 'p' but for its first word, where the parent counts.
void ExpectWholeAndPrivate(std::span<char> memory, size_t buffer_size) {
  const std::vector before(memory.begin(), memory.end());
  for (size_t at = 0; at < memory.size(); at += buffer_size) {
    Expect(IsAll(memory.subspan(at, buffer_size).subspan(sizeof(uint64_t)), 'p'),
           "the child has other bytes");
  }
  std::this_thread::sleep_for(std::chrono::microseconds(200));
  Expect(std::ranges::equal(memory, before), "the parent's stores reached the child");
  Filled(memory, 'c');
}

void MapBesideForks(Phase phase) {
  constexpr size_t kBuffer = 4 * kPage;
  Device device;
  const auto memory = Filled(Map(8 * kBuffer), 'p');
  std::vector<Pin> pins;
  {
    const BusySibling forker([&] { InChild([&] { ExpectWholeAndPrivate(memory, kBuffer); }); });
    for (size_t at = 0; at < memory.size(); at += kBuffer) {
      pins.push_back(BringTo(phase, device, memory.subspan(at, kBuffer)));
      for (size_t word = 0; word <= at; word += kBuffer) ++tpu_client::Register(memory, word);
    }
  }
  for (const Pin& pin : pins) {
    Expect(IsAll(pin.memory.subspan(sizeof(uint64_t)), 'p'), "a child's stores reached the parent");
    if (phase != Phase::kPinned) continue;
    device.Fill(pin, 0, kBuffer, 'd');
    Expect(IsAll(pin.memory, 'd'), "the device lost the parent's pages");
  }
}

// The first mapping of a process is the delicate one, so each round has a new process.
void SiblingKeepsForking(Phase phase) {
  const int rounds = IsEmulated() ? 1 : 6;
  for (int round = 0; round < rounds; ++round) InChild([&] { MapBesideForks(phase); });
}

}  // namespace

int main(int count, char** words) {
  const auto phases = {Phase::kPinned, Phase::kUnmapped};
  Scenarios all;
  all.Add("fork-shares", ForkShares);
  all.Add("fork-skips-dontfork", ForkSkipsDontFork);
  all.Add("hundreds-of-buffers", [] { ManyBuffers(300, Phase::kUnmapped); });
  all.Add("no-tracer", phases, NoTracer);
  all.Add("no-tracer-on-sleeper", NoTracerOnSleeper);
  all.Add("sibling-keeps-forking", phases, SiblingKeepsForking);
  all.Add("thousands-of-buffers", phases, [](Phase phase) { ManyBuffers(2000, phase); });
  return all.Run(count, words);
}
