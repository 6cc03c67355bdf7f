// With `any_open_mode`, the filter traps nearly every open, for the sake of static programs. The
// loader and libc also open files, without passing the preload library, and would pay for that.
#pragma once

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#include <array>
#include <cstddef>
#include <string>

#include "policy/base/cast.h"

namespace devgate::launch {

// Returns the filter for a command that gets the preload library. It lets an openat pass if that
// is made where shared libraries are mapped, unless it has O_RDWR. libseccomp cannot express that.
inline std::string passing_library_opens(const std::string& program) {
  constexpr uint32_t kLibrariesHighWord = 0x7000;
  static constexpr std::array<sock_filter, 10> kPrefix{{
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, arch)},
      {BPF_JMP | BPF_JEQ | BPF_K, 0, 8, AUDIT_ARCH_X86_64},
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
      {BPF_JMP | BPF_JEQ | BPF_K, 0, 6, SYS_openat},
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, instruction_pointer) + 4},
      {BPF_JMP | BPF_JGE | BPF_K, 0, 4, kLibrariesHighWord},
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, args) + (2 * sizeof(uint64_t))},
      {BPF_ALU | BPF_AND | BPF_K, 0, 0, O_ACCMODE},
      {BPF_JMP | BPF_JEQ | BPF_K, 1, 0, O_RDWR},
      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW},
  }};
  return std::string(text_in(bytes_of(kPrefix))) + program;
}

}  // namespace devgate::launch
