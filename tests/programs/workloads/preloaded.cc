// A dynamic program, and so one that has the preload library. Run with clients/checked.policy.toml.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include <array>
#include <csetjmp>
#include <cstring>
#include <numeric>
#include <vector>

#include "tests/programs/workloads/tpu_client.h"

using namespace tpu_client;

namespace {

constexpr uint64_t kChecked = dma::kChipMemory;  // two pages, then one read-only, then one denied
constexpr uint64_t kTableEntries = 0x20000;

// From here on, an ioctl that leaves this process as a system call fails.
void ForbidIoctlCalls() {
  std::array<sock_filter, 4> program{{{BPF_LD | BPF_W | BPF_ABS, 0, 0, 0},
                                      {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, SYS_ioctl},
                                      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | EXDEV},
                                      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW}}};
  const sock_fprog filter{program.size(), program.data()};
  Check(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter), "seccomp");
}

// The device address is only there to come back, and so shows whose answer this is.
bool Query(int fd, uint64_t mark) {
  gasket_page_table_ioctl request{0, 0, 0, mark};
  return ioctl(fd, GASKET_IOCTL_PAGE_TABLE_SIZE, &request) == 0 && request.size == kTableEntries &&
         request.device_address == mark;
}

void UsesTheRing() {
  const Tpu tpu;
  uint64_t tables = 0;
  ExpectErrno(ioctl(tpu.fd(), GASKET_IOCTL_NUMBER_PAGE_TABLES, nullptr), EFAULT, "null");
  ExpectErrno(ioctl(tpu.fd(), GASKET_IOCTL_NUMBER_PAGE_TABLES, kPage), EFAULT, "no memory");
  ForbidIoctlCalls();
  errno = EDOM;
  Check(ioctl(tpu.fd(), GASKET_IOCTL_NUMBER_PAGE_TABLES, &tables), "NUMBER_PAGE_TABLES");
  Expect(tables == 1 && errno == EDOM && Query(tpu.fd(), 7), "a wrong answer");
  Check(ioctl(tpu.fd(), GASKET_IOCTL_NUMBER_PAGE_TABLES, Map(kPage).data()), "off the stack");
  ExpectErrno(ioctl(tpu.fd(), GASKET_IOCTL_UNREGISTER_INTERRUPT, 45), EINVAL, "a refused call");
  ExpectErrno(TryMapBuffer(tpu.fd(), Map(kPage).data(), kPage, 0), EXDEV,
              "DMA is not for the ring");
}

void ManyThreadsAndProcesses() {
  const Tpu tpu;
  const auto query_from_threads = [&](uint64_t first) {
    std::atomic<int> wrong = 0;
    {
      std::vector<std::jthread> threads;
      for (uint64_t mark = first; mark < first + 24; ++mark) {  // more than the ring has slots
        threads.emplace_back([&, mark] {
          for (int round = 0; round < 200; ++round) wrong += Query(tpu.fd(), mark) ? 0 : 1;
        });
      }
    }
    Expect(wrong == 0, "an answer went astray");
  };
  Expect(Query(tpu.fd(), 0), "the first call");
  const pid_t child = Fork([&] { query_from_threads(100); });
  query_from_threads(200);
  Expect(Reap(child) == 0, "the child failed");
  Expect(tpu.IoctlsSeen() == 1 + (2 * 24 * 200), "calls were lost or doubled");
  // More processes than there can be rings at once.
  for (int round = 0; round < 300; ++round) {
    InChild([&] {
      Expect(Query(tpu.fd(), 1), "a child's call");
      ForbidIoctlCalls();
      ExpectErrno(Poke(tpu.fd()), EPERM, "a child is not the owner");
    });
  }
}

// The handler has no SA_RESTART, and makes calls of its own.
void NeverInterrupted() {
  static const Tpu tpu;
  static std::atomic<int> ticks = 0;
  static std::atomic<bool> failed = false;
  const Fd file(memfd_create("plain", 0), "memfd_create");
  Handle(
      SIGALRM,
      [](int) {
        if (!Query(tpu.fd(), 1)) failed = true;
        ++ticks;
        ualarm(20 + static_cast<useconds_t>(ticks % 100), 0);
      },
      0);
  ualarm(100, 0);
  while (ticks < 2000) {
    Expect(Query(tpu.fd(), 2), "a call that a handler interrupted");
    Check(ioctl(tpu.fd(), GASKET_IOCTL_RESET, 1), "a call through the seccomp frontend");
    Open("/dev/null");
    Check(fclose(fopen("/dev/null", "r+")), "fopen");
    ExpectErrno(ioctl(file.get(), 0x1234), ENOTTY, "an ioctl that is not ours");
    munmap(Map(kPage, PROT_READ, MAP_SHARED, file.get()).data(), kPage);
  }
  Check(mkfifo("/tmp/fifo", 0600), "mkfifo");
  ExpectErrno(open("/tmp/fifo", O_RDONLY), EINTR, "an open that does wait");
  Handle(SIGALRM, SIG_IGN, 0);
  Expect(!failed, "a call from the handler failed");
}

void CheckedLoadsAndStores() {
  const int fd = Check(open(kNode, O_RDWR), "open");
  auto registers = MapBar2(fd, kChecked, 4 * kPage);
  const auto journal = MapJournal(fd);
  close(fd);  // the mapping keeps the file

  const uint64_t before = Register(journal, journal::kPagesCount);
  auto* word = static_cast<volatile uint32_t*>(static_cast<void*>(registers.data()));
  *word = 0x1200;
  *word = *word | 0x34;
  Expect(*word == 0x1234, "a register lost its value");
  Expect(Register(journal, journal::kPagesCount) > before, "the gate saw no access");

  std::vector<char> pattern(2 * kPage);
  std::iota(pattern.begin(), pattern.end(), 0);
  for (const size_t size : {1U, 7U, 31U, 100U, 1000U, 8000U}) {
    std::vector<char> back(size);
    std::memset(&registers[3], 'x', size);
    std::memcpy(&registers[3], &pattern[size % 5], size);
    std::memcpy(back.data(), &registers[3], size);
    Expect(std::equal(back.begin(), back.end(), &pattern[size % 5]), "memcpy lost bytes");
  }
  InChild([&] { *word = 77; });
  Expect(*word == 77, "a child's store is lost");

  volatile char* moved = static_cast<char*>(
      mremap(registers.data(), kPage, kPage, MREMAP_MAYMOVE | MREMAP_FIXED, Map(kPage).data()));
  Expect(moved[0] == 77, "the mapping did not move");
  Check(munmap(const_cast<char*>(moved), kPage), "munmap");
  Check(munmap(&registers[kPage], 3 * kPage), "munmap");
  InChild([] { Open(kNode); });  // nothing owns the device any more
}

sigjmp_buf landing;
void Land(int number) { siglongjmp(landing, number); }

int SignalFrom(void (*touch)(void*), void* at) {
  if (const int number = sigsetjmp(landing, 1); number != 0) return number;
  touch(at);
  return 0;
}

void CheckedRefusals() {
  const auto load = [](void* at) {
    std::ignore = static_cast<char>(*static_cast<volatile char*>(at));
  };
  const auto store = [](void* at) { *static_cast<volatile char*>(at) = 1; };
  const auto swap = [](void* at) {
    __atomic_exchange_n(static_cast<volatile char*>(at), 1, __ATOMIC_SEQ_CST);
  };
  const Fd tpu = Open(kNode);
  Handle(SIGSEGV, Land, 0);
  const auto registers = MapBar2(tpu.get(), kChecked, 4 * kPage);
  Expect(Reap(Fork([&] { load(&registers[3 * kPage]); })) == -SIGBUS, "with no handler");

  sysv_signal(SIGBUS, SIG_IGN);
  store(registers.data());
  Handle(SIGBUS, Land, 0);
  // As Python's subprocess does before exec.
  const auto reset = [](void*) { return signal(SIGBUS, SIG_DFL) == SIG_ERR ? 1 : 0; };
  Reap(clone(reset, &Map(16 * kPage).back() + 1, CLONE_VM | CLONE_VFORK | SIGCHLD, nullptr));
  Expect(SignalFrom(store, registers.data()) == 0, "the program's handler took an allowed store");
  Expect(SignalFrom(load, &registers[2 * kPage]) == 0, "a load from the read-only page");
  Expect(SignalFrom(store, &registers[2 * kPage]) == SIGBUS, "a store to the read-only page");
  Expect(SignalFrom(load, &registers[3 * kPage]) == SIGBUS, "a load from the denied page");
  Expect(SignalFrom(swap, registers.data()) == SIGBUS, "an atomic exchange");
  Expect(SignalFrom(load, Map(kPage, PROT_NONE).data()) == SIGSEGV, "the program's own fault");

  std::jthread([&] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    store(registers.data());
  }).join();

  struct sigaction action{};
  sysv_signal(SIGBUS, Land);
  Expect(SignalFrom(store, registers.data()) == 0, "a one-shot handler took an allowed store");
  Expect(SignalFrom(load, &registers[3 * kPage]) == SIGBUS, "a one-shot handler");
  Expect(sigaction(SIGBUS, nullptr, &action) == 0 && action.sa_handler == SIG_DFL,
         "a one-shot handler stayed");
  store(registers.data());
}

}  // namespace

int main(int count, char** words) {
  return RunScenario(count, words,
                     {{"checked-loads-and-stores", CheckedLoadsAndStores},
                      {"checked-refusals", CheckedRefusals},
                      {"many-threads-and-processes", ManyThreadsAndProcesses},
                      {"never-interrupted", NeverInterrupted},
                      {"uses-the-ring", UsesTheRing}});
}
