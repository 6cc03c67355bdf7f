// The least that a seccomp trap can cost: the frontend's system calls, with no policy and no audit.

#include <linux/filter.h>
#include <linux/kcmp.h>
#include <linux/seccomp.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <array>
#include <cstddef>

#include "tests/bench/calls.h"

namespace {

using namespace bench;

// From Linux 6.6. Older kernels refuse it, as they do for the frontend.
constexpr uint32_t kNotifSetFlags = 0x40082104;
constexpr uint64_t kSyncWakeUp = 1;

int TrapIoctlsOn(int fd) {
  std::array<sock_filter, 6> program{{
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
      {BPF_JMP | BPF_JEQ | BPF_K, 0, 3, SYS_ioctl},
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, args)},
      {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, static_cast<uint32_t>(fd)},
      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_USER_NOTIF},
      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW},
  }};
  const sock_fprog filter{program.size(), program.data()};
  Check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
  const long flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
  return static_cast<int>(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter));
}

void Supervise(int listener, int proxy_fd, const std::string& node) {
  const Fd device = Open(node);
  const Fd memory = Open("/proc/" + std::to_string(getppid()) + "/mem");
  const Fd identity(epoll_create1(0), "epoll_create1");
  epoll_event event{};
  Check(epoll_ctl(identity.get(), EPOLL_CTL_ADD, proxy_fd, &event), "epoll_ctl");
  const kcmp_epoll_slot slot{static_cast<uint32_t>(identity.get()), static_cast<uint32_t>(proxy_fd),
                             0};
  const pid_t self = getpid();
  ioctl(listener, kNotifSetFlags, kSyncWakeUp);

  for (;;) {
    seccomp_notif call{};
    Check(ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call), "NOTIF_RECV");
    Expect(syscall(SYS_kcmp, call.pid, self, long{KCMP_EPOLL_TFD}, call.data.args[0], &slot) == 0,
           "kcmp did not find the proxy descriptor");
    Check(ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call.id), "NOTIF_ID_VALID");
    uint64_t size = 0;
    Check(ioctl(device.get(), BLKGETSIZE64, &size), "BLKGETSIZE64");
    Check(pwrite(memory.get(), &size, sizeof size, static_cast<off_t>(call.data.args[2])),
          "pwrite");
    seccomp_notif_resp answer{call.id, 0, 0, 0};
    Check(ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer), "NOTIF_SEND");
  }
}

void Run(const Options& options) {
  const Fd proxy_fd(socket(AF_UNIX, SOCK_SEQPACKET, 0), "socket");
  {
    // Our copy is closed, so that calls fail rather than hang if the supervisor dies.
    const Fd listener(TrapIoctlsOn(proxy_fd.get()), "seccomp");
    StartServer([&] { Supervise(listener.get(), proxy_fd.get(), options.node); });
  }
  Measure(options, [&] { AskSize(proxy_fd.get(), options); });
}

}  // namespace

int main(int count, char** words) { return Main(count, words, Run); }
