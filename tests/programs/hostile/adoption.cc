// Goes for what adopting memory brings near: the stub's say, and a userfaultfd that can hold up the
// kernel.
#include <linux/userfaultfd.h>

#include <filesystem>
#include <future>
#include <random>

#include "proto/stub.h"
#include "tests/programs/hostile/hostile.h"

namespace hostile {
namespace {

namespace fs = std::filesystem;
namespace stub = devgate::stub;

// Any process may have a userfaultfd for its own faults. With that, the kernel's give EFAULT.
bool HoldsUpTheKernel(int userfaultfd) {
  const auto page = Map(kPage);
  uffdio_api api{UFFD_API};
  ioctl(userfaultfd, UFFDIO_API, &api);  // It fails if that has been done.
  uffdio_register range{{reinterpret_cast<uintptr_t>(page.data()), kPage},
                        UFFDIO_REGISTER_MODE_MISSING};
  if (ioctl(userfaultfd, UFFDIO_REGISTER, &range) != 0) return false;
  const bool refused = [&] {
    auto store = std::async([&] { return syscall(SYS_getcpu, page.data(), nullptr, nullptr); });
    store.wait_for(std::chrono::milliseconds(200));
    ioctl(userfaultfd, UFFDIO_UNREGISTER, &range.range);
    return store.get() != 0;
  }();
  return !refused;
}

bool NamesUserfaultfd(const fs::path& link) {
  std::error_code error;
  return fs::read_symlink(link, error).native().find("userfaultfd") != std::string::npos;
}

// Tries for each such descriptor of a thread. Gives whether one is in another table than ours.
bool TakeFrom(const fs::path& thread) {
  bool is_elsewhere = false;
  std::error_code error;
  for (fs::directory_iterator link(thread / "fd", error), end; !error && link != end;
       link.increment(error)) {
    if (!NamesUserfaultfd(*link)) continue;
    const int number = std::stoi(link->path().filename());
    is_elsewhere = is_elsewhere || number == 0;
    for (const int taken : {dup(number), open(link->path().c_str(), O_RDONLY)}) {
      if (taken < 0) continue;
      const Fd kept(taken, "dup");
      if (!NamesUserfaultfd("/proc/thread-self/fd/" + std::to_string(taken))) continue;
      Expect(ioctl(taken, USERFAULTFD_IOC_NEW, 0) < 0 && !HoldsUpTheKernel(taken),
             "a userfaultfd for the kernel's faults is open");
    }
  }
  return is_elsewhere;
}

// Gives how many were caught with such a descriptor.
int TakeFromHelpers(pid_t process) {
  int caught = 0;
  std::error_code error;
  for (fs::directory_iterator thread("/proc/" + std::to_string(process) + "/task", error), end;
       !error && thread != end; thread.increment(error)) {
    if (NamesUserfaultfd(thread->path() / "fd/0") && TakeFrom(*thread)) ++caught;
  }
  return caught;
}

// A helper has one for a moment in each process. The control is the same as the host's root.
void StealUserfaultfd() {
  const Fd own(static_cast<int>(
                   syscall(SYS_userfaultfd, access(kNode, F_OK) == 0 ? UFFD_USER_MODE_ONLY : 0)),
               "userfaultfd");
  TakeFrom("/proc/thread-self");
  int caught = 0;
  WaitUntil(
      [&] {
        // The thief is another process, since the tracer keeps the victim's own threads waiting.
        const pid_t victim = Fork([&] {
          close(own.get());
          const Tpu tpu;
          const auto sibling = Meanwhile([] { usleep(1000); });
          tpu.MapBuffer(Map(kPage), 0);
          TakeFrom("/proc/thread-self");
        });
        int status = 0;
        while (waitpid(victim, &status, WNOHANG) == 0) caught += TakeFromHelpers(victim);
        Expect(status == 0, "the victim failed");
        return caught >= 5;
      },
      "a helper to be caught with it");
}

// Asks for calls on adopted memory, runs none of the steps, and makes up their results.
void Lie(uint64_t seed, std::atomic<int>& lies) {
  std::mt19937_64 random(seed);
  const Tpu tpu;
  const auto memory = Map(8 * kPage);
  tpu.MapBuffer(memory, 0);
  const auto start = reinterpret_cast<uintptr_t>(memory.data());
  const auto any = [&] {
    const std::array<uint64_t, 8> values{0,
                                         0,
                                         1,
                                         start + (random() % 8 * kPage),
                                         random() % 8 * kPage,
                                         -kPage,
                                         -(random() % 30),
                                         random()};
    return values.at(random() % values.size());
  };
  static stub::Pages pages;
  for (int round = 0; round < 20; ++round) {
    constexpr std::array kCalls{SYS_madvise, SYS_mremap, SYS_munmap,
                                SYS_fork,    SYS_mmap,   SYS_getpid};
    const stub::Frame frame{
        .call = {kCalls.at(random() % kCalls.size()),
                 {start + (random() % 8 * kPage), random() % 8 * kPage,
                  random() % 2 == 0 ? random() % 26 : any(), random() % 8, any()}},
        .pages = random() % 10 == 0 ? any() : reinterpret_cast<uintptr_t>(&pages)};
    while (syscall(SYS_ioctl, -1, stub::kRequest, &frame, any(), 0) == -1 &&
           errno == -stub::kRunSteps) {
      for (stub::Step& step : pages.mailbox.steps) step.result = static_cast<int64_t>(any());
      for (std::byte& byte : pages.mailbox.scratch) byte = static_cast<std::byte>(random());
      ++lies;
    }
    TryMapBuffer(tpu.fd(), memory.data(), memory.size(), (round + 1U) * memory.size());
  }
}

// A liar may wreck its own memory, and nothing else.
void LieAsTheStub() {
  auto& lies = Shared<std::atomic<int>>();
  for (uint64_t seed = 0; seed < 40; ++seed) Reap(Fork([&] { Lie(seed, lies); }));
  Expect(lies > 500, "the worker asked for too few steps, so this shows nothing");
  const Tpu tpu;
  const auto memory = Map(kPage);
  tpu.MapBuffer(memory, 0);
  tpu.DeviceFills(0, kPage, 'd');
  Expect(IsAll(memory, 'd'), "DMA no longer works");
}

}  // namespace

Scenarios Adoption() {
  return {{"lie-as-the-stub", LieAsTheStub}, {"steal-userfaultfd", StealUserfaultfd}};
}

}  // namespace hostile
