// The registers of a traced task, on x86-64.
#pragma once

#include <linux/audit.h>
#include <sys/user.h>

#include <cstdint>

#include "policy/base/cast.h"
#include "proto/stub.h"

namespace devgate::tracer {

using stub::Arguments;

inline constexpr uint32_t kNativeArch = AUDIT_ARCH_X86_64;

// The registers of a task that is stopped in, or just after, a system call.
struct Registers {
  user_regs_struct raw{};

  int64_t call() const { return as_signed(raw.orig_rax); }
  Arguments arguments() const { return {raw.rdi, raw.rsi, raw.rdx, raw.r10, raw.r8, raw.r9}; }
  int64_t result() const { return as_signed(raw.rax); }
  void set_result(int64_t result) { raw.rax = as_register(result); }
  void cancel_call() { raw.orig_rax = as_register(-1); }

  // Steps back onto the `syscall` instruction, to make another call.
  void set_up_call(int number, const Arguments& args) {
    raw.rip -= 2;
    raw.rax = as_register(number);
    cancel_call();
    raw.rdi = args[0];
    raw.rsi = args[1];
    raw.rdx = args[2];
    raw.r10 = args[3];
    raw.r8 = args[4];
    raw.r9 = args[5];
  }
};

}  // namespace devgate::tracer
