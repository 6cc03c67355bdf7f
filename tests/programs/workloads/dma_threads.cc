// DMA leaves the program's threads as they would be natively: it adds none, each still wakes, and
// none misses a change to its memory.
#include <semaphore.h>
#include <sys/prctl.h>

#include <array>
#include <future>
#include <mutex>

#include "tests/programs/workloads/disturbances.h"

using namespace dma_scenarios;

namespace {

// unshare and setns refuse a process that has another thread, even one that is just ending. A
// rival for each CPU makes such a thread late.
void StaysAlone() {
  const int rounds = IsEmulated() ? 10 : 200;
  std::vector<pid_t> rivals;
  while (rivals.size() < std::min(std::thread::hardware_concurrency(), 4U)) {
    rivals.push_back(Fork([parent = getpid()] {
      while (getppid() == parent) {
      }
    }));
  }
  Device device;
  const Fd node = Open(device.is_native() ? "/dev/zero" : tpu_client::kNode);
  for (int round = 0; round < rounds; ++round) {
    Map(kPage, PROT_READ, MAP_SHARED, node.get(), device.is_native() ? 0 : tpu_client::kBar2Offset);
    Check(unshare(CLONE_THREAD), "unshare");
  }
}

// A thread that sleeps for ever could not be joined.
void AwaitOrExit(const std::function<bool()>& done, const char* what) {
  if (Report([&] { WaitUntil(std::cref(done), what); }) != 0) _exit(1);
}

using SemaphoreWait = int (*)(sem_t*);

int TimedWait(sem_t* semaphore) {
  const timespec deadline{time(nullptr) + 3600, 0};
  return sem_timedwait(semaphore, &deadline);
}

// The kernel knows a process-shared futex by the memory behind it, and that changes twice.
void SemaphoreWakes(SemaphoreWait wait, Phase phase) {
  Device device;
  const auto page = Map(kPage);
  auto* semaphore = reinterpret_cast<sem_t*>(&page[kPage / 2]);
  Check(sem_init(semaphore, /*pshared=*/1, 0), "sem_init");
  if (phase == Phase::kGivenBack) BringTo(Phase::kUnmapped, device, page);
  WatchedCall call;
  const Sibling sleeper([&] { Check(call.Make([&] { return wait(semaphore); }), "sem_wait"); });
  call.AwaitSleep();
  BringTo(phase, device, page);
  Check(sem_post(semaphore), "sem_post");
  AwaitOrExit([&] { return call.has_returned(); }, "the wake-up");
}

// The page in which the kernel notes the calling thread's exit, and wakes whoever joins it.
std::span<char> PageOfOwnExit() {
  char* word = nullptr;
  Check(prctl(PR_GET_TID_ADDRESS, &word), "PR_GET_TID_ADDRESS");
  return {word - (reinterpret_cast<uintptr_t>(word) % kPage), kPage};
}

// A buffer near the top of a thread's stack shares that page. Each thread lingers for another
// time, so that some exit just as their page is adopted, or as a fork gives it back.
void JoinBesideForks(bool joiner_maps) {
  const int rounds = IsEmulated() ? 10 : 300;
  Device device;
  std::atomic<int> joined = 0;
  const BusySibling forker(GiveBack);
  const Sibling joiner([&] {
    for (; joined < rounds; ++joined) {
      std::promise<std::span<char>> page;
      const Sibling thread([&] {
        if (!joiner_maps) BringTo(Phase::kUnmapped, device, PageOfOwnExit());
        page.set_value(PageOfOwnExit());
        std::this_thread::sleep_for(std::chrono::microseconds(joined * 7 % 700));
      });
      if (joiner_maps) BringTo(Phase::kUnmapped, device, page.get_future().get());
    }
  });
  for (int round = 0; round < rounds; ++round)
    AwaitOrExit([&] { return joined > round; }, "a join");
}

// The threads discard at the same time, while their pages are adopted, copied and given back.
void DiscardByAssembly(Phase phase) {
  const int rounds = IsEmulated() ? 3 : 100;
  Device device;
  std::mutex engine;
  const BusySibling forker(GiveBack);
  const auto work = [&] {
    const auto memory = Map(3 * kPage);
    for (int round = 0; round < rounds; ++round) {
      std::unique_lock lock(engine);
      const Pin pin = BringTo(phase, device, Filled(memory, 'p'));
      lock.unlock();
      Check(CallByAssembly(SYS_madvise, &memory[kPage], 2 * kPage, MADV_DONTNEED), "madvise");
      Expect(IsAll(memory.subspan(kPage), 0), "the bytes were kept");
      Expect(IsAll(memory.first(kPage), 'p'), "too much went");
      if (phase != Phase::kPinned) continue;
      lock.lock();
      Expect(device.Sees(pin, 0, memory.size(), 'p'), "the device lost its pages");
      device.Unpin(pin);
    }
  };
  const std::array threads{Sibling(work), Sibling(work), Sibling(work)};
}

}  // namespace

int main(int count, char** words) {
  const auto phases = {Phase::kPinned, Phase::kGivenBack};
  Scenarios all;
  all.Add("discard-by-assembly", {Phase::kPinned, Phase::kUnmapped}, DiscardByAssembly);
  all.Add("join/joiner-maps", [] { JoinBesideForks(/*joiner_maps=*/true); });
  all.Add("join/thread-maps", [] { JoinBesideForks(/*joiner_maps=*/false); });
  all.Add("semaphore", phases, [](Phase phase) { SemaphoreWakes(sem_wait, phase); });
  all.Add("semaphore-timed", phases, [](Phase phase) { SemaphoreWakes(TimedWait, phase); });
  all.Add("stays-alone", StaysAlone);
  return all.Run(count, words);
}
