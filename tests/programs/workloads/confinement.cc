// What a sandbox with the TPU model cannot do. These rely on its running as a second user.
#include <linux/seccomp.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <array>
#include <filesystem>

#include "tests/programs/workloads/tpu_client.h"

using namespace tpu_client;

namespace {

bool Faults(const char& byte) {
  return Reap(Fork([&] { _exit(*static_cast<const volatile char*>(&byte)); })) == -SIGBUS;
}

long TryMap(int fd, uint64_t offset, int protection) {
  void* start = mmap(nullptr, kPage, protection, MAP_SHARED, fd, static_cast<off_t>(offset));
  return start == MAP_FAILED ? -1 : 0;
}

void Windows() {
  const Tpu tpu;
  const auto bar = MapBar2(tpu.fd(), 0, kBar2Size);
  bar[dma::kChipMemory] = 'a';
  Expect(tpu.chip_memory()[0] == 'a', "a window shows the wrong pages");
  Expect(!Faults(bar[0x6ffff]) && !Faults(bar[0x80000]), "a window is missing");
  Check(mprotect(bar.data(), bar.size(), PROT_READ), "mprotect");
  for (const size_t hidden : {0x70000U, 0x90000U, 0x13b0000U, 0x4720008U}) {
    Expect(Faults(bar[hidden]), "a hidden register can be read");
  }
  ExpectErrno(TryMap(tpu.fd(), kBar0Offset, PROT_READ | PROT_EXEC), EPERM, "PROT_EXEC");
  ExpectErrno(mprotect(MapJournal(tpu.fd()).data(), kPage, PROT_READ | PROT_WRITE), EACCES, "BAR0");

  const auto last_page = MapBar2(tpu.fd(), 0x6f000, kPage);
  void* grown = mremap(last_page.data(), kPage, 2 * kPage, MREMAP_MAYMOVE);
  Expect(grown == MAP_FAILED || Faults(static_cast<char*>(grown)[kPage]), "mremap left the window");
  ExpectErrno(remap_file_pages(tpu.chip_memory().data(), kPage, 0, 1, 0), ENOSYS,
              "remap_file_pages");

  const auto room = Map(kPage);
  Expect(
      Map(kPage, PROT_READ, MAP_SHARED | MAP_FIXED, tpu.fd(), 0, room.data()).data() == room.data(),
      "MAP_FIXED was ignored");
}

// Looks in every thread's descriptor table while mappings are being placed.
void NeverHolds() {
  const Tpu tpu;
  std::atomic<bool> seen = false;
  std::atomic<bool> opened = false;
  const std::jthread watcher([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      std::error_code error;
      for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", error)) {
        const auto link = task.path() / "fd/0";
        if (!std::filesystem::read_symlink(link, error)
                 .native()
                 .starts_with("/memfd:devgate-model")) {
          continue;
        }
        seen = true;
        if (open(link.c_str(), O_RDONLY) >= 0) opened = true;
      }
    }
  });
  for (int round = 0; round < 300 || (!seen && round < 20'000); ++round) {
    munmap(MapJournal(tpu.fd()).data(), kPage);
  }
  Expect(seen, "the helper thread was never caught, so this shows nothing");
  Expect(!opened, "a sibling opened the helper's descriptor");
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code error;
    const std::string target = std::filesystem::read_symlink(entry, error);
    Expect(target.find("devgate") == std::string::npos, "a descriptor of the worker's is left");
  }
}

void SideDoors() {
  const Tpu tpu;
  // This open is not trapped, so it meets the placeholder node itself.
  ExpectErrno(open(kNode, O_RDWR | O_CREAT, 0), EACCES, "a native open");
  const Fd self(static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)), "pidfd_open");
  ExpectErrno(syscall(SYS_pidfd_getfd, self.get(), 0, 0), EPERM, "pidfd_getfd");
  std::array<char, 120> parameters{};
  ExpectErrno(syscall(SYS_io_uring_setup, 1, parameters.data()), ENOSYS, "io_uring");
  ExpectErrno(
      syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, nullptr),
      EPERM, "a second listener");
  ExpectErrno(syscall(SYS_process_madvise, self.get(), nullptr, 0, MADV_COLD, 0), ENOSYS,
              "process_madvise");
  ExpectErrno(syscall(SYS_keyctl, 0, -3, 0), ENOSYS, "the session keyring");
  ExpectErrno(socket(AF_VSOCK, SOCK_STREAM, 0), EAFNOSUPPORT, "making a vsock socket");
  ExpectErrno(unshare(CLONE_NEWUSER), ENOSPC, "a user namespace");
  ExpectErrno(open("/proc/1/mem", O_RDWR), EACCES, "init's memory");
  ExpectErrno(ioctl(tpu.fd(), 0xDE01), EINVAL, "the helper thread's request");

  constexpr long kHigh = 1L << 40;
  ExpectErrno(syscall(SYS_ioctl, kHigh | tpu.fd(), kHigh | GASKET_IOCTL_RESET, 7), EINVAL,
              "high bits");
  Expect(tpu.IoctlsSeen() == 0, "a call got past the gate");
  Check(syscall(SYS_ioctl, kHigh | tpu.fd(), kHigh | GASKET_IOCTL_RESET, 1), "high bits, allowed");
}

}  // namespace

int main(int count, char** words) {
  return RunScenario(
      count, words, {{"never-holds", NeverHolds}, {"side-doors", SideDoors}, {"windows", Windows}});
}
