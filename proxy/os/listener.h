// The kernel's seccomp user notification interface.
#pragma once

#include <linux/seccomp.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "proxy/os/fd.h"

namespace devgate::os {

// SECCOMP_IOCTL_NOTIF_SET_FLAGS, which older headers lack.
inline constexpr uint32_t kNotifSetFlags = 0x40082104;

struct Notification {
  uint64_t id = 0;
  pid_t task = 0;
  int call = 0;
  std::array<uint64_t, 6> args{};
  uint64_t rip = 0;  // just after the `syscall` instruction
};

class Listener {
 public:
  // Puts the calling thread under `program`, and gives the listener's descriptor.
  static SysResult<UniqueFd> install(std::string_view program);

  // Whether this is a listener. The check uses /proc and not the file, which could be anything.
  static bool is_one(int descriptor);

  explicit Listener(UniqueFd listener);

  int descriptor() const { return listener_.get(); }

  // Gives nothing once no task is left under the filter. Before Linux 6.11, that takes a signal.
  std::optional<Notification> receive() const;
  bool still_waiting(const Notification& call) const;

  // A negative result is an errno.
  SysResult<> answer(const Notification& call, int64_t result) const;
  SysResult<> let_kernel_run(const Notification& call) const;
  // The caller goes on waiting if this fails.
  SysResult<int> answer_with_descriptor(const Notification& call, int descriptor,
                                        bool close_on_exec, std::optional<int> at = {}) const;
  // Injects a descriptor without answering, so the caller goes on waiting.
  SysResult<int> add_descriptor(const Notification& call, int descriptor, bool close_on_exec) const;

 private:
  UniqueFd listener_;
};

}  // namespace devgate::os
