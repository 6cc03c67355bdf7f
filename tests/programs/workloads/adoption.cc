// Memory that has been mapped for DMA goes on behaving as it did.
#include <malloc.h>
#include <spawn.h>
#include <sys/epoll.h>

#include <array>
#include <cstring>
#include <fstream>
#include <memory>
#include <vector>

#include "tests/programs/workloads/tpu_client.h"

using namespace tpu_client;

namespace {

constexpr size_t kSize = 8 * kPage;
constexpr size_t kMiB = size_t{1} << 20;

std::span<char> Filled(std::span<char> memory, char value) {
  std::ranges::fill(memory, value);
  return memory;
}

// The whole pages inside a block from malloc.
std::span<char> PagesOf(void* block, size_t size) {
  Expect(std::align(kPage, kPage, block, size) != nullptr, "no whole page");
  return {static_cast<char*>(block), size - (size % kPage)};
}

std::span<char> Remap(std::span<char> old, size_t size, int flags, void* to = nullptr) {
  void* moved = mremap(old.data(), old.size(), size, flags, to);
  if (moved == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mremap");
  return {static_cast<char*>(moved), size};
}

// The line of /proc/self/maps that starts at `memory`. It holds the inode.
std::string AreaAt(std::span<char> memory) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (std::stoul(line, nullptr, 16) == reinterpret_cast<uintptr_t>(memory.data())) return line;
  }
  throw std::runtime_error("no area starts there");
}

long SharedMemoryMiB() {
  std::ifstream meminfo("/proc/meminfo");
  for (std::string key; meminfo >> key;) {
    if (long kib = 0; key == "Shmem:" && meminfo >> kib) return kib / 1024;
  }
  throw std::runtime_error("no Shmem line");
}

void Forking() {
  const Tpu tpu;
  const auto memory = Filled(Map(kSize), 'p');
  tpu.MapBuffer(memory, 0);
  const Fd go = NewEventFd();
  const pid_t child = Fork([&] {
    AwaitInterrupt(go.get());
    Expect(IsAll(memory, 'p'), "the child saw what came after the fork");
    Filled(memory, 'c');
    InChild([&] { Filled(memory, 'g'); });
    Expect(IsAll(memory, 'c'), "the grandchild's stores reached the child");
    Check(execl("/bin/sh", "sh", "-c", "(true) && sleep 0", nullptr), "exec");
  });
  Filled(memory, 'q');
  Expect(tpu.DeviceSees(0, kSize, 'q'), "the device lost the parent's pages");
  tpu.DeviceFills(0, kSize, 'd');
  eventfd_write(go.get(), 1);
  Expect(Reap(child) == 0, "the child failed");
  Expect(IsAll(memory, 'd'), "the child's stores reached the parent");
}

// A sibling keeps two counters in step: one in adopted memory, one in ordinary memory.
void ForkingIsOneMoment() {
  const Tpu tpu;
  const auto memory = Map(kSize);
  tpu.MapBuffer(memory, 0);
  std::atomic<uint64_t> ordinary = 0;
  const std::jthread sibling([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) Register(memory, 0) = ++ordinary;
  });
  for (int round = 0; round < 20; ++round) {
    InChild([&] { Expect(ordinary - Register(memory, 0) <= 1, "the copy is of a later moment"); });
  }
}

void DontNeed() {
  const Tpu tpu;
  const auto memory = Filled(Map(kSize), 'p');
  tpu.MapBuffer(memory, 0);
  const auto dropped = memory.subspan(kPage, 2 * kPage);
  Check(madvise(dropped.data(), dropped.size(), MADV_DONTNEED), "madvise");
  Expect(IsAll(dropped, 0), "the pages are not zero");
  Expect(IsAll(memory.first(kPage), 'p') && IsAll(memory.subspan(3 * kPage), 'p'), "too much went");
  tpu.DeviceFills(0, kSize, 'd');
  Expect(IsAll(dropped, 0) && IsAll(memory.first(kPage), 'd'), "the device has the wrong pages");
  tpu.MapBuffer(memory, kSize);
  tpu.DeviceFills(kSize, kSize, 'e');
  Expect(IsAll(memory, 'e'), "DMA missed the fresh pages");
  Check(madvise(memory.data(), kSize, MADV_FREE), "MADV_FREE");
}

void Remapping() {
  const Tpu tpu;
  const auto room = Map(4 * kSize);
  Check(munmap(&room[kSize], kSize), "munmap");
  auto memory = Filled(room.first(kSize), 'p');
  tpu.MapBuffer(memory.subspan(kPage, kPage), 0);

  memory = Remap(memory, 2 * kSize, 0);
  ExpectErrno(mremap(memory.data(), 2 * kSize, 3 * kSize, 0) == MAP_FAILED ? -1 : 0, ENOMEM,
              "growing into a neighbour");
  memory = Remap(memory, 64 * kSize, MREMAP_MAYMOVE);
  Expect(memory.data() != room.data(), "it did not move");
  Expect(IsAll(memory.first(kSize), 'p') && IsAll(memory.subspan(kSize), 0), "the bytes changed");
  InChild(
      [&] { Expect(Remap(memory, 128 * kSize, MREMAP_MAYMOVE)[kPage] == 'p', "in the child"); });
  memory = Remap(memory, 2 * kPage, MREMAP_MAYMOVE | MREMAP_FIXED, Map(kSize).data());
  tpu.DeviceFills(0, kPage, 'd');
  Expect(IsAll(memory.subspan(kPage), 'd'), "the device's pages did not move along");

  const auto grown = Remap(memory.subspan(kPage), kSize, MREMAP_MAYMOVE);
  Expect(IsAll(grown.first(kPage), 'd') && IsAll(grown.subspan(kPage), 0), "growing one area");
}

void Reallocating() {
  const Tpu tpu;
  uint64_t device_address = 0;
  for (const size_t size : {16 * kPage, kMiB}) {  // from the heap, then from mmap
    void* block = std::memset(malloc(size), 'p', size);
    tpu.MapBuffer(PagesOf(block, size), device_address += 4 * kMiB);
    void* larger = realloc(block, 8 * size);
    Expect(larger != nullptr, "realloc failed");
    const std::span bytes(static_cast<char*>(larger), 8 * size);
    Expect(IsAll(bytes.first(size), 'p'), "realloc lost bytes");
    Filled(bytes, 'q');
    free(larger);
  }
}

void Freeing() {
  const Tpu tpu;
  mallopt(M_TRIM_THRESHOLD, 0);
  for (uint64_t round = 0; round < 50; ++round) {
    const size_t size = (3 + (round * 7 % 60)) * kPage;
    void* block = calloc(size, 1);
    const auto pages = PagesOf(block, size);
    Expect(IsAll(pages, 0), "calloc gave old bytes");
    tpu.MapBuffer(pages, round * kMiB);
    tpu.DeviceFills(round * kMiB, pages.size(), 'd');
    Expect(IsAll(pages, 'd'), "DMA missed the block");
    free(block);  // while it is still mapped
    if (round % 3 == 0) malloc_trim(0);
  }
}

void AddressReuse() {
  const Tpu tpu;
  const auto memory = Filled(Map(kSize), 'o');
  tpu.MapBuffer(memory, 0);
  Check(munmap(memory.data(), kSize), "munmap");
  Filled(Map(kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0,
             memory.data()),
         'n');
  tpu.MapBuffer(memory, kSize);
  Expect(tpu.DeviceSees(0, kSize, 'o'), "the old mapping lost its pages");
  Expect(tpu.DeviceSees(kSize, kSize, 'n'), "the new mapping has the old pages");
  tpu.DeviceFills(kSize, kSize, 'd');
  tpu.DeviceFills(0, kSize, 'x');
  Expect(IsAll(memory, 'd'), "DMA went to the wrong pages");
}

void MappedTwice() {
  const Tpu tpu;
  const auto memory = Map(kSize);
  const auto middle = memory.subspan(2 * kPage, 2 * kPage);
  tpu.MapBuffer(middle, 0);
  const std::string before = AreaAt(middle);
  tpu.MapBuffer(memory, kSize);
  Expect(AreaAt(middle) == before, "it was adopted again");
  tpu.DeviceFills(kSize, kSize, 'd');
  Expect(IsAll(memory, 'd') && tpu.DeviceSees(0, middle.size(), 'd'), "the mappings differ");
  tpu.UnmapBuffer(middle.size(), 0);
  tpu.UnmapBuffer(kSize, kSize);
  tpu.MapBuffer(memory, 0);
  Expect(tpu.DeviceSees(0, kSize, 'd'), "mapping it after an unmap lost bytes");
}

void Returned() {
  constexpr long kMiBs = 256;
  const Tpu tpu;
  const long before = SharedMemoryMiB();
  const auto held = [&] { return SharedMemoryMiB() - before > kMiBs / 2; };
  for (const bool device_first : {true, false}) {
    const auto memory = Filled(Map(kMiBs * kMiB), 'p');
    tpu.MapBuffer(memory, 0);
    Expect(tpu.DeviceSees(15 * kMiB, 2 * kMiB, 'p'), "DMA across two parts failed");
    for (const bool device : {device_first, !device_first}) {
      Expect(held(), "it was freed while in use");
      if (device) tpu.UnmapBuffer(memory.size(), 0);
      if (!device) Check(munmap(memory.data(), memory.size()), "munmap");
    }
    WaitUntil([&] { return !held(); }, "the memory's return");
  }
}

void BusySiblings() {
  constexpr size_t kPages = 100;
  const Tpu tpu;
  const auto memory = Map(kPages * kPage);
  uint64_t passes = 0;
  const Fd done = NewEventFd();
  int woken = 0;
  {
    const std::jthread sleeper([&] {
      const Fd epoll(epoll_create1(0), "epoll");
      epoll_event event{EPOLLIN, {}};
      epoll_ctl(epoll.get(), EPOLL_CTL_ADD, done.get(), &event);
      woken = epoll_wait(epoll.get(), &event, 1, -1);
    });
    const std::jthread caller([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) Poke(tpu.fd());
    });
    const std::jthread writer([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++passes) {
        for (size_t page = 0; page < kPages; ++page) ++Register(memory, page * kPage);
      }
    });
    for (size_t page = 0; page < kPages; ++page) {
      tpu.MapBuffer(memory.subspan(page * kPage, kPage), page * kPage);
    }
    eventfd_write(done.get(), 1);
  }
  Expect(woken == 1, "a sleeping thread was woken");
  for (size_t page = 0; page < kPages; ++page) {
    Expect(Register(memory, page * kPage) == passes, "a store was lost");
  }
}

void StackAndData() {
  const Tpu tpu;
  alignas(kPage) static std::array<char, kSize> data{'x'};
  alignas(kPage) std::array<char, kSize> stack{};
  tpu.MapBuffer(data, 0);
  tpu.MapBuffer(stack, kSize);
  tpu.DeviceFills(0, 2 * kSize, 'd');
  InChild([&] { Filled(stack, 'c'); });
  Expect(IsAll(data, 'd') && IsAll(stack, 'd'), "DMA missed them");
}

void AlreadyShared() {
  const Tpu tpu;
  const Fd file(memfd_create("shared", 0), "memfd_create");
  Check(ftruncate(file.get(), 2 * kSize), "ftruncate");
  const auto memory = Map(kSize, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), kSize);
  tpu.MapBuffer(memory.subspan(kPage), 0);
  tpu.DeviceFills(0, kPage, 'd');
  const auto view = Map(2 * kSize, PROT_READ, MAP_SHARED, file.get());
  Expect(IsAll(view.subspan(kSize + kPage, kPage), 'd'), "it is no longer the same file");
  ExpectErrno(TryMapBuffer(tpu.fd(), view.data(), kPage, kMiB), EFAULT, "a read-only view");
  Check(ftruncate(file.get(), 0), "ftruncate");
  Expect(tpu.Transfer(dma::kToChip, 0, kPage) == EFAULT, "DMA from a truncated file");
}

// glibc has the kernel store the child's id there.
void ThreadControlBlock() {
  const Tpu tpu;
  const auto block = reinterpret_cast<uintptr_t>(__builtin_thread_pointer());
  tpu.MapBuffer({static_cast<char*>(__builtin_thread_pointer()) - (block % kPage), 2 * kPage}, 0);
  pthread_mutex_t mutex = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
  pthread_mutex_lock(&mutex);
  InChild([] {});
  Expect(pthread_mutex_unlock(&mutex) == 0, "the parent has taken the child's id");
}

void SiblingSpawns() {
  const Tpu tpu;
  std::string name = "/bin/true";
  const std::jthread spawner([&](const std::stop_token& stop) {
    std::array<char*, 2> words{name.data(), nullptr};
    for (pid_t child = 0; !stop.stop_requested(); Reap(child)) {
      Expect(posix_spawn(&child, words[0], nullptr, nullptr, words.data(), environ) == 0, "spawn");
    }
  });
  for (uint64_t page = 0; page < 200; ++page) tpu.MapBuffer(Map(kPage), page * kPage);
}

void SiblingExecs() {
  for (int round = 0; round < 30; ++round) {
    InChild([&] {
      const Tpu tpu;
      std::thread([&] { TryMapBuffer(tpu.fd(), Map(kPage).data(), kPage, 0); }).detach();
      std::this_thread::sleep_for(std::chrono::microseconds(20 * round));
      Check(execl("/bin/true", "true", nullptr), "exec");
    });
  }
}

void IgnoredSignal() {
  const Tpu tpu;
  tpu.MapBuffer(Map(kPage), 0);
  const pid_t child = Fork([] { std::this_thread::sleep_for(std::chrono::milliseconds(20)); });
  epoll_event event{};
  Check(epoll_wait(Fd(epoll_create1(0), "epoll").get(), &event, 1, 200), "epoll_wait");
  Reap(child);
}

void JobControl() {
  const pid_t child = Fork([] {
    const Tpu tpu;
    tpu.MapBuffer(Map(kPage), 0);
    std::ignore = raise(SIGSTOP);
    std::ignore = raise(SIGUSR1);
  });
  int status = 0;
  Expect(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status), "it did not stop");
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  Expect(waitpid(child, &status, WNOHANG) == 0, "it did not stay stopped");
  kill(child, SIGCONT);
  Expect(Reap(child) == -SIGUSR1, "its signal was lost");
}

}  // namespace

int main(int count, char** words) {
  return RunScenario(count, words,
                     {{"address-reuse", AddressReuse},
                      {"already-shared", AlreadyShared},
                      {"busy-siblings", BusySiblings},
                      {"dontneed", DontNeed},
                      {"fork", Forking},
                      {"fork-is-one-moment", ForkingIsOneMoment},
                      {"free", Freeing},
                      {"ignored-signal", IgnoredSignal},
                      {"sibling-execs", SiblingExecs},
                      {"sibling-spawns", SiblingSpawns},
                      {"thread-control-block", ThreadControlBlock},
                      {"job-control", JobControl},
                      {"mapped-twice", MappedTwice},
                      {"mremap", Remapping},
                      {"realloc", Reallocating},
                      {"returned", Returned},
                      {"stack-and-data", StackAndData}});
}
