#include "proxy/os/listener.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>

#include "policy/base/cast.h"
#include "proxy/os/files.h"

namespace devgate::os {
namespace {

SysResult<> send(int listener, seccomp_notif_resp response) {
  TRY(sys(TEMP_FAILURE_RETRY(::ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response))));
  return {};
}

}  // namespace

SysResult<UniqueFd> Listener::install(std::string_view program) {
  const sock_fprog filter{static_cast<uint16_t>(program.size() / sizeof(sock_filter)),
                          pointer_to<sock_filter>(address_of(program.data()))};
  TRY(sys(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)));
  // Without WAIT_KILLABLE_RECV, a signal would restart a call that the driver has already run.
  return sys_fd(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                          SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
                          &filter));
}

bool Listener::is_one(int descriptor) {
  const auto name = read_link(AT_FDCWD, "/proc/self/fd/" + std::to_string(descriptor));
  return name && *name == "anon_inode:seccomp notify";
}

Listener::Listener(UniqueFd listener) : listener_(std::move(listener)) {
  // From Linux 6.6, this hands the CPU straight from caller to worker and back.
  constexpr uint64_t kSyncWakeUp = 1;
  ::ioctl(listener_.get(), kNotifSetFlags, kSyncWakeUp);
}

std::optional<Notification> Listener::receive() const {
  for (;;) {
    seccomp_notif raw{};
    if (::ioctl(listener_.get(), SECCOMP_IOCTL_NOTIF_RECV, &raw) == 0) {
      Notification call{
          raw.id, static_cast<pid_t>(raw.pid), raw.data.nr, {}, raw.data.instruction_pointer};
      std::ranges::copy(raw.data.args, call.args.begin());
      return call;
    }
    if (errno != ENOENT && errno != EINTR) return std::nullopt;
    pollfd state{listener_.get(), 0, 0};
    if (::poll(&state, 1, 0) > 0 && (state.revents & POLLHUP) != 0) return std::nullopt;
  }
}

bool Listener::still_waiting(const Notification& call) const {
  return TEMP_FAILURE_RETRY(::ioctl(listener_.get(), SECCOMP_IOCTL_NOTIF_ID_VALID, &call.id)) == 0;
}

SysResult<> Listener::answer(const Notification& call, int64_t result) const {
  if (result < 0) return send(listener_.get(), {call.id, 0, static_cast<int>(result), 0});
  return send(listener_.get(), {call.id, result, 0, 0});
}

SysResult<> Listener::let_kernel_run(const Notification& call) const {
  return send(listener_.get(), {call.id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE});
}

SysResult<int> Listener::answer_with_descriptor(const Notification& call, int descriptor,
                                                bool close_on_exec, std::optional<int> at) const {
  seccomp_notif_addfd request{};
  request.id = call.id;
  request.flags = SECCOMP_ADDFD_FLAG_SEND | (at ? SECCOMP_ADDFD_FLAG_SETFD : 0U);
  request.srcfd = static_cast<uint32_t>(descriptor);
  request.newfd = static_cast<uint32_t>(at.value_or(0));
  request.newfd_flags = close_on_exec ? O_CLOEXEC : 0;
  return sys(::ioctl(listener_.get(), SECCOMP_IOCTL_NOTIF_ADDFD, &request));
}

SysResult<int> Listener::add_descriptor(const Notification& call, int descriptor,
                                        bool close_on_exec) const {
  seccomp_notif_addfd request{.id = call.id,
                              .srcfd = static_cast<uint32_t>(descriptor),
                              .newfd_flags = close_on_exec ? O_CLOEXEC : 0U};
  return sys(::ioctl(listener_.get(), SECCOMP_IOCTL_NOTIF_ADDFD, &request));
}

}  // namespace devgate::os
