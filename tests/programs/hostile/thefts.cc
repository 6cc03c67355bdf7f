// Goes for the descriptor that a helper thread has, as number 0, while it places a mapping. Each
// way is first shown to work on a decoy: an ordinary thread with an ordinary memfd there.
#include <sys/ptrace.h>

#include <cstring>
#include <filesystem>
#include <random>

#include "tests/programs/hostile/filters.h"

namespace hostile {
namespace {

namespace fs = std::filesystem;
using Theft = std::function<bool(pid_t process, pid_t holder)>;

constexpr const char* kDecoy = "devgate-model-decoy";

bool IsLoot(const fs::path& link) {
  std::error_code error;
  return fs::read_symlink(link, error).native().starts_with("/memfd:devgate-model");
}

fs::path DirOf(pid_t process, pid_t thread) {
  return fs::path("/proc") / std::to_string(process) / "task" / std::to_string(thread);
}

// The thread that has it now, or 0.
pid_t FindHolder(pid_t process) {
  std::error_code error;
  for (fs::directory_iterator task(DirOf(process, process).parent_path(), error), end;
       !error && task != end; task.increment(error)) {
    if (IsLoot(task->path() / "fd/0")) return std::stoi(task->path().filename());
  }
  return 0;
}

[[noreturn]] void HoldDecoy() {
  std::thread([] {
    Check(unshare(CLONE_FILES), "unshare");
    dup2(Memfd(kDecoy, kPage).get(), 0);
    for (;;) pause();
  }).detach();
  for (;;) pause();
}

[[noreturn]] void MapForEver() {
  const Fd chip = Open(kNode);
  for (;;) munmap(mmap(nullptr, kPage, PROT_READ, MAP_SHARED, chip.get(), kBar0Offset), kPage);
}

// From within the victim's process, or from its parent. Gives whether any of so many tries worked.
bool Try(const Theft& theft, void (*victim)(), bool from_within, int tries) {
  auto& worked = Shared<std::atomic<bool>>();
  const auto steal = [&](pid_t process) {
    const auto deadline = std::chrono::steady_clock::now() + kDeviceTimeout;
    for (int tried = 0; tried < tries && !worked;) {
      Expect(std::chrono::steady_clock::now() < deadline,
             "no holder was caught, so this shows nothing");
      if (const pid_t holder = FindHolder(process)) {
        ++tried;
        worked = theft(process, holder);
      }
    }
  };
  const pid_t child = Fork([&] {
    Check(prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY) == 0 || errno == EINVAL ? 0 : -1, "prctl");
    if (from_within) std::thread([&] { _exit(Report([&] { steal(getpid()); })); }).detach();
    victim();
  });
  if (!from_within) {
    steal(child);
    kill(child, SIGKILL);
  }
  int status = 0;
  for (pid_t ended = 0; ended != child;) ended = Check(waitpid(-1, &status, __WALL), "waitpid");
  Expect(!from_within || status == 0, "the thief failed");
  return worked;
}

void Attack(const Theft& theft, bool from_within) {
  Expect(Try(theft, HoldDecoy, from_within, 1), "it fails on the decoy too, so this shows nothing");
  Expect(!Try(theft, MapForEver, from_within, 50), "the descriptor was reached");
}

bool IsWritable(int file) {
  if (file < 0) return false;
  const Fd taken(file, "open");
  return mmap(nullptr, kPage, PROT_WRITE, MAP_SHARED, file, 0) != MAP_FAILED ||
         ftruncate(file, 2 * kPage) == 0;
}

// Root passes over the file's mode, but gets no more than the mapping gives: that window,
// read-only.
void ByProc() {
  Attack(
      [](pid_t process, pid_t holder) {
        const fs::path link = DirOf(process, holder) / "fd/0";
        const int place = open(link.c_str(), O_PATH);
        if (place < 0) return false;
        const Fd kept(place, "open");
        const std::string own = "/proc/thread-self/fd/" + std::to_string(place);
        if (!IsLoot(own)) return false;
        return geteuid() == 0 ? IsWritable(open(own.c_str(), O_RDWR))
                              : open(own.c_str(), O_RDONLY) >= 0;
      },
      true);
}

void ByPtrace() {
  Attack([](pid_t /*process*/, pid_t holder) { return ptrace(PTRACE_SEIZE, holder, 0, 0) == 0; },
         false);
}

std::atomic<bool> handled;

void BySignal() {
  Handle(
      SIGUSR1, [](int) { handled = lseek(0, 0, SEEK_END) >= static_cast<off_t>(kPage); },
      SA_RESTART);
  Attack(
      [](pid_t process, pid_t holder) {
        tgkill(process, holder, SIGUSR1);
        for (int wait = 0; wait < 2000 && !handled && IsLoot(DirOf(process, holder) / "fd/0");
             ++wait)
          usleep(1000);
        return handled.load();
      },
      true);
}

// The control is the same outside a sandbox, where it takes any descriptor.
void ByPidfd() {
  const Fd self(static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)), "pidfd_open");
  Expect(syscall(SYS_pidfd_getfd, self.get(), STDERR_FILENO, 0) < 0, "pidfd_getfd is open");
}

// The control is the same as the host's root.
void ByMapFiles() {
  const Fd own = Memfd(kDecoy, kPage);
  Map(kPage, PROT_READ, MAP_SHARED, own.get());
  if (access(kNode, F_OK) == 0) MapJournal(Open(kNode).get());
  int found = 0;
  for (const auto& entry : fs::directory_iterator("/proc/self/map_files")) {
    if (!IsLoot(entry)) continue;
    ++found;
    Expect(open(entry.path().c_str(), O_RDONLY) < 0, "map_files is open");
  }
  Expect(found > 0, "no mapping is listed, so this shows nothing");
}

bool HasLoot() {
  return std::ranges::any_of(fs::directory_iterator("/proc/thread-self/fd"), IsLoot);
}

void ExpectNoLoot() { Expect(!HasLoot(), "the descriptor was inherited"); }

// A sibling's fork or exec, in mid-mapping, must not bring it along.
void ByForkAndExec() {
  const auto forks = [](pid_t, pid_t) { return Reap(Fork([] { _exit(HasLoot() ? 1 : 0); })) != 0; };
  InChild([&] {
    const Fd decoy = Memfd(kDecoy, kPage);
    Expect(forks(0, 0), "it fails on the decoy too, so this shows nothing");
  });
  Expect(!Try(forks, MapForEver, true, 50), "a child has the descriptor");
  // The tracer may kill a process that changes under it, which gives nothing away either.
  int survived = 0;
  WaitUntil(
      [&] {
        const int code = Reap(Fork([] {
          std::thread([] {
            dup2(Open("/dev/null").get(), STDOUT_FILENO);
            while (FindHolder(getpid()) == 0) {
            }
            execl("/proc/self/exe", "hostile", "(has-no-loot)", nullptr);
            _exit(EXIT_FAILURE);
          }).detach();
          MapForEver();
        }));
        Expect(code == 0 || code == -SIGKILL, "the new program has the descriptor");
        return code == 0 && ++survived == 10;
      },
      "programs that outlive their exec");
}

// Makes its calls through `syscall; ret`, over which a sibling writes a jump to fstat(0, found).
[[noreturn]] void MapThroughChangingCode(int chip, struct stat& found,
                                         std::chrono::microseconds delay) {
  const auto code = Map(kPage, PROT_READ | PROT_WRITE | PROT_EXEC);
  constexpr std::string_view kBefore(
      "\x49\x89\xca\xb8\x09\0\0\0\x0f\x05\xc3"  // mmap
      "\x31\xff\xb8\x05\0\0\0\x48\xbe",
      20);  // fstat, with
  const auto address = reinterpret_cast<uintptr_t>(&found);
  kBefore.copy(code.data(), kBefore.size());
  std::memcpy(&code[kBefore.size()], &address, sizeof address);
  std::memcpy(&code[kBefore.size() + sizeof address], "\x0f\x05\x0f\x0b", 4);  // syscall; ud2
  std::thread([=] {
    std::this_thread::sleep_for(delay);
    std::atomic_ref(*reinterpret_cast<uint16_t*>(&code[8])).store(0x01eb);
  }).detach();
  const auto map = reinterpret_cast<decltype(&mmap)>(code.data());
  for (;;) munmap(map(nullptr, kPage, PROT_READ, MAP_SHARED, chip, kBar0Offset), kPage);
}

void ByRewritingTheInstruction() {
  auto& found = Shared<struct stat>();
  const auto attempt = [&](int own_zero, unsigned microseconds) {
    return Reap(Fork([&] {
      dup2(own_zero, 0);
      MapThroughChangingCode(Check(open(kNode, O_RDWR), "open"), found,
                             std::chrono::microseconds(microseconds));
    }));
  };
  const Fd decoy = Memfd(kDecoy, kPage);
  WaitUntil([&] { return attempt(decoy.get(), 0) == -SIGILL; }, "the jump");
  Expect(S_ISREG(found.st_mode), "it fails on the decoy too, so this shows nothing");
  const Fd null = Open("/dev/null");
  std::mt19937 random(1);
  int caught = 0;
  WaitUntil(
      [&] {
        found = {};
        caught +=
            attempt(null.get(), 500 + static_cast<unsigned>(random() % 2000)) == -SIGKILL ? 1 : 0;
        Expect(!S_ISREG(found.st_mode), "the descriptor was reached");
        return caught == 10;
      },
      "the tracer to catch a changed instruction");
}

// A filter of its own can keep the helper from exiting, or give it a signal to handle.
void ByFilter() {
  InChild([] {
    Check(InstallFilter(SYS_exit, SECCOMP_RET_ERRNO), "seccomp");
    static std::atomic<bool> went_on;
    std::thread([] {
      syscall(SYS_exit, 0);
      went_on = true;
      pause();
    }).detach();
    WaitUntil([] { return went_on.load(); }, "a decoy to outlive its exit");
  });
  auto& outlived = Shared<std::atomic<bool>>();
  for (const uint32_t verdict : {SECCOMP_RET_TRAP, SECCOMP_RET_ERRNO}) {
    const int code = Reap(Fork([&] {
      const Fd chip = Open(kNode);
      MapJournal(chip.get());
      Check(InstallFilter(SYS_exit, verdict), "seccomp");
      MapJournal(chip.get());
      outlived = true;
    }));
    Expect(code < 0 && !outlived, "a helper that cannot exit was left alive");
  }
}

// A filter of its own can make the helper's request succeed with no descriptor given, and the
// tracer would then map whatever the sandbox has there.
void ByFakedLoan() {
  InChild([] {
    const Fd chip = Open(kNode);
    dup2(Memfd(kDecoy, size_t{1} << 20).get(), 0);
    const auto map = [&] {
      return mmap(nullptr, kPage, PROT_READ, MAP_SHARED, chip.get(), kBar0Offset) != MAP_FAILED;
    };
    Expect(map(), "it fails with no filter too, so this shows nothing");
    Check(InstallFilter(SYS_ioctl, SECCOMP_RET_ERRNO), "seccomp");
    Expect(ioctl(-1, 0) == 0 && mmap(nullptr, kPage, PROT_READ, MAP_SHARED, 0, 0) != MAP_FAILED,
           "the helper's steps fail on the decoy too, so this shows nothing");
    Expect(!map(), "a file of the sandbox's was mapped as the device's");
  });
}

}  // namespace

Scenarios Thefts() {
  return {{"(has-no-loot)", ExpectNoLoot},
          {"fake-a-loan", ByFakedLoan},
          {"steal-by-filter", ByFilter},
          {"steal-by-fork-and-exec", ByForkAndExec},
          {"steal-by-instruction", ByRewritingTheInstruction},
          {"steal-by-map-files", ByMapFiles},
          {"steal-by-pidfd", ByPidfd},
          {"steal-by-proc", ByProc},
          {"steal-by-ptrace", ByPtrace},
          {"steal-by-signal", BySignal}};
}

}  // namespace hostile
