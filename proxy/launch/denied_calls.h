// System calls that no process of a sandbox may make, whoever installs the filter.
#pragma once

#include <sys/syscall.h>

#include <array>
#include <cerrno>

namespace devgate::launch {

struct DeniedCall {
  const char* name = nullptr;
  int number = 0;
  int error = ENOSYS;
};

inline constexpr std::array kDeniedCalls{
    // Ways to take a helper thread's descriptor, move a mapping, or get past the filter.
    DeniedCall{"pidfd_getfd", SYS_pidfd_getfd, EPERM},
    DeniedCall{"remap_file_pages", SYS_remap_file_pages},
    DeniedCall{"io_uring_setup", SYS_io_uring_setup},
    DeniedCall{"io_uring_enter", SYS_io_uring_enter},
    DeniedCall{"io_uring_register", SYS_io_uring_register},
    // From Linux 6.13, this call can discard adopted memory unseen. Its users fall back on madvise.
    DeniedCall{"process_madvise", SYS_process_madvise},
    // Keyrings have no namespace, and the launcher's session keyring is inherited.
    DeniedCall{"add_key", SYS_add_key},
    DeniedCall{"keyctl", SYS_keyctl},
    DeniedCall{"request_key", SYS_request_key},
};

}  // namespace devgate::launch
