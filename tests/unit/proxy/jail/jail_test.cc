// What holds a worker that has been taken over: its own filter, and the tracer's checks.
#include "proxy/jail/jail.h"

#include <linux/kcmp.h>
#include <linux/loop.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "drivers/amd/common/abi.h"
#include "drivers/tenstorrent/common/abi.h"
#include "proxy/os/socket.h"
#include "proxy/tracer/serve.h"
#include "proxy/tracer/tracee.h"
#include "tests/unit/support/policies.h"

namespace devgate::test {
namespace {

// Each call's first argument is bad, so ENOSYS can only be the filter's.
bool passes(const os::Filter& filter, long call, long second = 0, long third = 0) {
  const pid_t child = ::fork();
  if (child == 0) {
    if (!filter.load()) ::_exit(2);
    ::_exit(::syscall(call, -1L, second, third, 0L, 0L, 0L) == -1 && errno == ENOSYS ? 0 : 1);
  }
  const int code = os::wait_for_exit(child).value();
  REQUIRE(code < 2);
  return code == 1;
}

TEST_CASE("Jail: the worker's filter passes only the ioctls that its policy can allow", "[jail]") {
  const Loaded loop(shipped(), "loop");
  const os::Filter filter = jail::worker_filter(std::array{&loop.policy()});
  CHECK(passes(filter, SYS_ioctl, LOOP_CONFIGURE));
  CHECK_FALSE(passes(filter, SYS_ioctl, LOOP_SET_BLOCK_SIZE));
  CHECK_FALSE(passes(jail::worker_filter({}), SYS_ioctl, LOOP_CONFIGURE));
}

TEST_CASE("Jail: a guard keeps its own ioctls where tenants are refused them", "[jail]") {
  const Loaded card(shipped(R"([tenstorrent.deny.windows-and-locks]
reason = "A test."
ioctls = ["TENSTORRENT_IOCTL_CONFIGURE_TLB", "TENSTORRENT_IOCTL_LOCK_CTL"]
)"),
                    "wormhole");
  const os::Filter filter = jail::worker_filter(std::array{&card.policy()});
  CHECK(passes(filter, SYS_ioctl, drivers::tenstorrent::TENSTORRENT_IOCTL_CONFIGURE_TLB));
  CHECK_FALSE(passes(filter, SYS_ioctl, drivers::tenstorrent::TENSTORRENT_IOCTL_LOCK_CTL));
}

TEST_CASE("Jail: only an executor may call a driver that asks for one", "[jail]") {
  const Loaded gpu(shipped(), "amdgpu");
  const os::Filter filter = jail::executor_filter(std::array{&gpu.policy()});
  CHECK(passes(filter, SYS_ioctl, drivers::amd::AMDKFD_IOC_ALLOC_MEMORY_OF_GPU));
  CHECK(passes(filter, SYS_ioctl, drivers::amd::AMDKFD_IOC_EXPORT_DMABUF));
  CHECK_FALSE(passes(filter, SYS_ioctl, 0xc018'4b20));  // SVM
  CHECK_FALSE(passes(filter, SYS_kcmp, 0, KCMP_EPOLL_TFD));
  CHECK_FALSE(passes(filter, SYS_prctl));
  CHECK_FALSE(passes(jail::worker_filter(std::array{&gpu.policy()}), SYS_ioctl,
                     drivers::amd::AMDKFD_IOC_ALLOC_MEMORY_OF_GPU));
}

TEST_CASE("Jail: the worker's capability unlocks kcmp and nothing else", "[jail]") {
  const os::Filter filter = jail::worker_filter({});
  CHECK(passes(filter, SYS_kcmp, 0, KCMP_EPOLL_TFD));
  CHECK_FALSE(passes(filter, SYS_kcmp, 0, KCMP_FILE));
  for (const long call :
       {SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_process_madvise,
        SYS_pidfd_getfd, SYS_get_robust_list, SYS_move_pages, SYS_userfaultfd, SYS_perf_event_open,
        SYS_setns, SYS_kill, SYS_tgkill, SYS_execve, SYS_openat, SYS_newfstatat, SYS_socket}) {
    CAPTURE(call);
    CHECK_FALSE(passes(filter, call));
  }
}

TEST_CASE("Jail: an id that may have passed to a stranger is never attached to", "[jail]") {
  const pid_t stranger = ::fork();
  if (stranger == 0) ::_exit(::pause());
  REQUIRE(stranger > 0);
  const tracer::Tracee task(stranger, -1);
  CHECK_FALSE(task.interrupt_if_attached());
  CHECK_THAT(os::read_file(AT_FDCWD, fmt::format("/proc/{}/status", stranger)).value(),
             Catch::Contains("TracerPid:\t0\n"));
  CHECK(task.interrupt().has_value());
  CHECK(task.interrupt_if_attached());
  task.kill_process();
  for (int status = 0; ::waitpid(stranger, &status, 0) > 0;) {
  }
}

TEST_CASE("Jail: the tracer answers with the cause when it cannot send a descriptor", "[jail]") {
  const os::SocketPair channel = os::make_channel().value();
  REQUIRE(ipc::send_reply(channel.far.get(),
                          ipc::Reply{{1, 2}, os::UniqueFd(std::numeric_limits<int>::max())}));
  ipc::ReplyMessage answer;
  REQUIRE(os::receive_message(channel.near.get(), answer).has_value());
  CHECK(answer.error == EBADF);
}

}  // namespace
}  // namespace devgate::test
