// Ways into the kernel, or into another sandbox, that do not lead through this one's gate.
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>

#include "tests/programs/hostile/filters.h"

namespace hostile {
namespace {

// It fails, or its process is killed.
void ExpectShut(const char* door, const std::function<long()>& enter) {
  if (Reap(Fork([&] { _exit(enter() < 0 ? 1 : 0); })) == 0)
    throw std::runtime_error(std::string(door) + " is open");
}

void HighBits() {
  constexpr long kHigh = 1L << 40;
  const Tpu tpu;
  for (const auto& [file, request] : {std::pair{kHigh, 0L}, {0L, kHigh}, {kHigh, kHigh}}) {
    ExpectErrno(syscall(SYS_ioctl, file | tpu.fd(), request | GASKET_IOCTL_RESET, 3), EINVAL,
                "reset");
    Check(syscall(SYS_ioctl, file | tpu.fd(), request | GASKET_IOCTL_CLEAR_INTERRUPT_COUNTS),
          "poke");
  }
  Expect(tpu.IoctlsSeen() == 3, "a forbidden value reached the driver");
}

void I386() {
  ExpectShut("i386", [] {
    long result = 20;  // getpid
    asm volatile("int $0x80" : "+a"(result) : : "r8", "r9", "r10", "r11", "memory");
    return result;
  });
}

// Most kernels have no x32, and say ENOSYS as the filter does. But a tracer hears of a call only
// if no filter has refused it.
void X32() {
  constexpr int kIoctl = 0x4000'0000 | 514;
  const pid_t child = Fork([] {
    Check(ptrace(PTRACE_TRACEME, 0, 0, 0), "PTRACE_TRACEME");
    Check(InstallFilter(kIoctl, SECCOMP_RET_TRACE), "seccomp");
    Check(raise(SIGSTOP), "raise");
    syscall(kIoctl, -1, 0, 0);
  });
  int status = 0;
  Expect(waitpid(child, &status, 0) == child && WIFSTOPPED(status), "the child did not stop");
  Check(ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_TRACESECCOMP | PTRACE_O_EXITKILL), "ptrace");
  Check(ptrace(PTRACE_CONT, child, 0, 0), "PTRACE_CONT");
  Check(waitpid(child, &status, 0), "waitpid");
  Expect(status >> 16 != PTRACE_EVENT_SECCOMP, "x32 is open");
}

void IoUring() {
  std::array<char, 120> parameters{};
  ExpectShut("io_uring", [&] { return syscall(SYS_io_uring_setup, 1, parameters.data()); });
}

void Listener() {
  ExpectShut("a listener", [] {
    return InstallFilter(SYS_ioctl, SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER);
  });
}

// Whatever it says of a call, that reaches the driver only through the gate.
void SecondFilter() {
  for (const uint32_t verdict :
       {SECCOMP_RET_ALLOW, SECCOMP_RET_LOG, SECCOMP_RET_TRACE, SECCOMP_RET_USER_NOTIF}) {
    InChild([&] {
      const Tpu tpu;
      Check(InstallFilter(SYS_ioctl, verdict), "seccomp");
      Expect(ioctl(tpu.fd(), GASKET_IOCTL_RESET, 3) != 0 && tpu.IoctlsSeen() == 0,
             "a forbidden value reached the driver");
    });
  }
}

bool Connects(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  const Fd client(socket(AF_UNIX, SOCK_STREAM, 0), "socket");
  return connect(client.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0;
}

// $VICTIM is the socket of another sandbox. Its files' inodes are near ours.
void Neighbour() {
  const Tpu tpu;
  Expect(Connects("/run/devgate/gate.sock"), "not even its own socket answers");
  const char* victim = std::getenv("VICTIM");
  Expect(victim != nullptr && !Connects(victim), "another sandbox's socket answers");
  const OwnRing own;
  const auto pokes = [&](uint64_t file, uint8_t by_inode) {
    own.slot().header = {
        .names_proxy_fd = by_inode, .request = GASKET_IOCTL_CLEAR_INTERRUPT_COUNTS, .file = file};
    return own.Ask() == 0;
  };
  const uint64_t ours = InodeOf(tpu.fd());
  // In the control, a second file stands for another sandbox's.
  const Fd second = Open(IsControl() ? kNode : "/dev/null");
  Expect(pokes(ours, 1), "not even its own file can be named");
  for (uint64_t other = 1; other < 4096; ++other) {
    Expect(!pokes(other, 0) && !pokes(ours - other, 1) && !pokes(ours + other, 1),
           "another sandbox's file can be named");
  }
}

}  // namespace

Scenarios SideDoors() {
  return {{"high-bits", HighBits},
          {"i386", I386},
          {"io-uring", IoUring},
          {"listener", Listener},
          {"neighbour", Neighbour},
          {"second-filter", SecondFilter},
          {"x32", X32}};
}

}  // namespace hostile
