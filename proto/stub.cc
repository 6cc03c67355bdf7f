#include "proto/stub.h"

namespace devgate::stub {
namespace {

// rbx holds the frame, r12 the result of the last step, r13 the next step, and r14 the first. The
// frame is not touched while steps run, since they may take its memory away for a while.
// A function is the only place where assembly can name C++ constants. It is never called.
[[gnu::used]] void define_stub() {
  asm(R"(
    .pushsection .text.devgate_stub, "ax"
    .macro devgate_load_arguments from
      mov 8(\from), %%rdi
      mov 16(\from), %%rsi
      mov 24(\from), %%rdx
      mov 32(\from), %%r10
      mov 40(\from), %%r8
      mov 48(\from), %%r9
    .endm
    .macro devgate_label name
      .globl devgate_stub_\name
      .hidden devgate_stub_\name
      devgate_stub_\name:
    .endm

    devgate_label start
      mov (%%rbx), %%rax
      devgate_load_arguments %%rbx
      syscall
    devgate_label after_call
      jmp .Lanswered

    devgate_label ask_first
      mov %c[pages](%%rbx), %%r14
      add $%c[steps], %%r14
      xor %%r8d, %%r8d
    .Lrequest:
      mov $%c[ioctl], %%eax
      mov $-1, %%rdi
      mov $%c[request], %%esi
      mov %%rbx, %%rdx
      mov %%r12, %%r10
      syscall
    devgate_label after_request
      mov %%r14, %%r13
      cmp $%c[run_steps], %%rax
      jne .Lanswered

    .Lstep:
      mov (%%r13), %%rax
      devgate_load_arguments %%r13
      test %%rax, %%rax
      jz .Lrequest
      cmpq $0, %c[needs_success](%%r13)
      je .Lrun
      cmp $-4096, %%r12
      ja .Lnext
    .Lrun:
      test %%rax, %%rax
      js .Lcopy
      syscall
      mov %%rax, %%r12
      jmp .Lnext
    .Lcopy:
      # Whole words first, which an emulator copies eight times as fast.
      mov %%rdx, %%rcx
      shr $3, %%rcx
      rep movsq
      mov %%edx, %%ecx
      and $7, %%ecx
      rep movsb
    .Lnext:
      mov %%r12, %c[result](%%r13)
      add $%c[step_size], %%r13
      jmp .Lstep

    .Lexit:
      mov $%c[exit], %%eax
      mov $127, %%edi
      syscall

    .Lanswered:
      cmp $%c[ask], %%rax
      je devgate_stub_ask_first
      cmp $%c[call_from_stub], %%rax
      je devgate_stub_start
      cmp $%c[exit_thread], %%rax
      je .Lexit
      cmp $%c[call_itself], %%rax
      jne .Lleave
      mov (%%rbx), %%rax
      subq $2, %c[rip](%%rbx)
    .Lleave:
      mov %%rax, %%r12
      # A forked child, whose result is 0, has a counter that is zero already.
      mov %c[countdown](%%rbx), %%rcx
      jrcxz .Lrestore
      test %%rax, %%rax
      jz .Lrestore
      lock decl (%%rcx)
    .Lrestore:
      mov $%c[sigprocmask], %%eax
      mov $%c[setmask], %%edi
      lea %c[mask](%%rbx), %%rsi
      xor %%edx, %%edx
      mov $8, %%r10d
      syscall
      mov %%r12, %%rax
      devgate_load_arguments %%rbx
      mov %c[rip](%%rbx), %%rcx
      # A child that was given a stack of its own keeps it.
      mov %%rsp, %%r11
      cmp %%rbx, %%rsp
      cmove %c[rsp](%%rbx), %%r11
      mov %c[r12](%%rbx), %%r12
      mov %c[r13](%%rbx), %%r13
      mov %c[r14](%%rbx), %%r14
      mov %c[rbx](%%rbx), %%rbx
      mov %%r11, %%rsp
      jmp *%%rcx
    devgate_label past_end
    .popsection
  )" ::[pages] "i"(offsetof(Frame, pages)),
      [countdown] "i"(offsetof(Frame, countdown)), [mask] "i"(offsetof(Frame, signal_mask)),
      [rip] "i"(offsetof(Frame, rip)), [rsp] "i"(offsetof(Frame, rsp)),
      [rbx] "i"(offsetof(Frame, rbx)), [r12] "i"(offsetof(Frame, r12)),
      [r13] "i"(offsetof(Frame, r13)), [r14] "i"(offsetof(Frame, r14)),
      [steps] "i"(offsetof(Pages, mailbox) + offsetof(Mailbox, steps)),
      [step_size] "i"(sizeof(Step)), [needs_success] "i"(offsetof(Step, needs_success)),
      [result] "i"(offsetof(Step, result)), [request] "i"(kRequest), [ask] "i"(kAsk),
      [run_steps] "i"(kRunSteps), [call_itself] "i"(kCallItself),
      [call_from_stub] "i"(kCallFromStub), [exit_thread] "i"(kExitThread), [ioctl] "i"(SYS_ioctl),
      [exit] "i"(SYS_exit), [sigprocmask] "i"(SYS_rt_sigprocmask), [setmask] "i"(SIG_SETMASK));
}

}  // namespace
}  // namespace devgate::stub
