// malloc and fork reach the kernel through functions that a preloaded library cannot interpose on.
// So in libc's own code, the instruction that loads each call's number is patched into a jump. The
// code behind the jump replaces a `syscall` instruction, so it must use no vector register.
// meson.build compiles this file with -mno-sse.
#include "client/preload/hooks.h"

#include <gnu/lib-names.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <optional>

#include "client/preload/interruptions.h"
#include "client/preload/next.h"
#include "client/preload/proxy_fd.h"
#include "proto/trapped.h"

namespace devgate::preload {

// Where a call was patched. The trampoline of the same index reads it.
struct Site {
  int64_t number;
  uint64_t resume;
};

#pragma GCC visibility push(hidden)
std::array<Site, 32> sites __asm__("devgate_sites");
// NOLINTNEXTLINE(modernize-avoid-c-arrays)
extern const std::byte kTrampolines[] __asm__("devgate_trampolines");
const std::byte* route(stub::Frame& frame) __asm__("devgate_route");
long with_errno(long result) __asm__("devgate_with_errno");
long long_ioctl(int descriptor, unsigned long request,
                uint64_t argument) __asm__("devgate_long_ioctl");
long after_eintr(long number, uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e,
                 uint64_t f) __asm__("devgate_after_eintr");
#pragma GCC visibility pop

namespace {

constexpr size_t kTrampolineSize = 32;

stub::Pages* pages;  // null unless every hook is in place
const ptrdiff_t* rseq_offset;
std::atomic<uint64_t> perhaps_ignored = ~uint64_t{0};

// `devgate_hook` takes a call's registers, and in rcx the address after its `syscall` instruction.
[[gnu::used]] void define_hooks() {
  asm(R"(
    .pushsection .text.devgate_hooks, "ax"
    .balign %c[trampoline_size]
    devgate_trampolines:
    .set devgate_site, 0
    .rept %c[sites]
      mov devgate_sites + devgate_site(%%rip), %%rax
      mov devgate_sites + devgate_site + 8(%%rip), %%rcx
      jmp devgate_hook
      .balign %c[trampoline_size]
      .set devgate_site, devgate_site + 16
    .endr

    devgate_hook:
      mov %%rsp, %%r11
      sub $%c[room], %%rsp
      and $-16, %%rsp
      mov %%rax, (%%rsp)
      mov %%rdi, 8(%%rsp)
      mov %%rsi, 16(%%rsp)
      mov %%rdx, 24(%%rsp)
      mov %%r10, 32(%%rsp)
      mov %%r8, 40(%%rsp)
      mov %%r9, 48(%%rsp)
      mov %%rcx, %c[rip](%%rsp)
      mov %%r11, %c[rsp](%%rsp)
      mov %%rsp, %%rdi
      call devgate_route
      test %%rax, %%rax
      jz 1f
      mov %%rbx, %c[rbx](%%rsp)
      mov %%r12, %c[r12](%%rsp)
      mov %%r13, %c[r13](%%rsp)
      mov %%r14, %c[r14](%%rsp)
      mov %%rsp, %%rbx
      jmp *%%rax
    1:
      mov (%%rsp), %%rax
      mov 8(%%rsp), %%rdi
      mov 16(%%rsp), %%rsi
      mov 24(%%rsp), %%rdx
      mov 32(%%rsp), %%r10
      mov 40(%%rsp), %%r8
      mov 48(%%rsp), %%r9
      mov %c[rip](%%rsp), %%rcx
      mov %c[rsp](%%rsp), %%rsp
      sub $2, %%rcx
      jmp *%%rcx

    # Like libc's, it keeps nothing on the stack, which a clone may swap.
    .globl syscall
    .type syscall, @function
    syscall:
      .cfi_startproc
      cmp $%c[statx], %%rdi
      je devgate_long_statx
      cmp $%c[openat], %%rdi
      je devgate_long_openat
      mov %%rdi, %%rax
      mov %%rsi, %%rdi
      mov %%rdx, %%rsi
      mov %%rcx, %%rdx
      cmp $%c[ioctl], %%rax
      je devgate_long_ioctl
      mov %%r8, %%r10
      mov %%r9, %%r8
      mov 8(%%rsp), %%r9
      movq %%rax, %%xmm0
      lea 2f(%%rip), %%rcx
      jmp devgate_hook
      syscall
    2:
      cmp $%c[interrupted], %%rax
      je 3f
      mov %%rax, %%rdi
      jmp devgate_with_errno
    3:
      mov %%r8, %%r9
      mov %%r10, %%r8
      mov %%rdx, %%rcx
      mov %%rsi, %%rdx
      mov %%rdi, %%rsi
      movq %%xmm0, %%rdi
      jmp devgate_after_eintr
      .cfi_endproc
    .size syscall, . - syscall
    .popsection
  )" ::[trampoline_size] "i"(kTrampolineSize),
      [sites] "i"(std::tuple_size_v<decltype(sites)>),
      [room] "i"(stub::kRedZone + sizeof(stub::Frame)), [rip] "i"(offsetof(stub::Frame, rip)),
      [rsp] "i"(offsetof(stub::Frame, rsp)), [rbx] "i"(offsetof(stub::Frame, rbx)),
      [r12] "i"(offsetof(stub::Frame, r12)), [r13] "i"(offsetof(stub::Frame, r13)),
      [r14] "i"(offsetof(stub::Frame, r14)), [ioctl] "i"(SYS_ioctl), [statx] "i"(SYS_statx),
      [openat] "i"(SYS_openat), [interrupted] "i"(-EINTR));
}

// Marks a call that call_from_stub makes. The kernel ignores the upper half of the number.
constexpr int64_t kFromStub = int64_t{1} << 32;

// A bad address counts as CLONE_VM, which leaves it to the kernel to refuse.
uint64_t read_clone_flags(uint64_t address) {
  const uint64_t page = address & ~(kPageSize - 1);
  if (raw_call(SYS_madvise, page, address + sizeof(uint64_t) - page, MADV_POPULATE_READ) != 0) {
    return CLONE_VM;
  }
  return *static_cast<const uint64_t*>(pointer_to(address));
}

// Returns the ignored signals. It asks the kernel only about those that were ignored last time, or
// have been set to SIG_IGN since.
uint64_t ignored_signals() {
  uint64_t ignored = 0;
  const uint64_t asked = perhaps_ignored | stub::kIgnoredByDefault;
  for (int number = 1; number < NSIG; ++number) {
    const uint64_t bit = stub::signal_bit(number);
    if ((asked & bit) == 0) continue;
    std::array<uint64_t, 4> action{};  // the kernel's own struct starts with the handler
    raw_call(SYS_rt_sigaction, static_cast<uint64_t>(number), 0, address_of(action.data()),
             sizeof(ignored));
    if (action[0] == 1 || (action[0] == 0 && (bit & stub::kIgnoredByDefault) != 0)) {
      ignored |= bit;
    } else {
      perhaps_ignored &= ~bit;
    }
  }
  return ignored;
}

void prepare_for_stub(stub::Frame& frame) {
  const uint64_t blocked = ~ignored_signals();
  raw_call(SYS_rt_sigprocmask, SIG_BLOCK, address_of(&blocked), address_of(&frame.signal_mask),
           sizeof(blocked));
  frame.pages = address_of(pages);
  frame.countdown = 0;
  frame.rseq = rseq_offset == nullptr
                   ? 0
                   : address_of(__builtin_thread_pointer()) + static_cast<uint64_t>(*rseq_offset);
}

// The worker sets `wants_forks`, and then waits for the forks that were already under way.
const std::byte* route_fork(stub::Frame& frame) {
  prepare_for_stub(frame);
  const std::atomic_ref under_way(pages->watch.forks_under_way);
  ++under_way;
  if (std::atomic_ref(pages->watch.wants_forks) != 0) {
    --under_way;
    return stub::kAskFirst;
  }
  frame.countdown = address_of(&pages->watch.forks_under_way);
  return stub::kStart;
}

// libc maps files of its own, such as a locale's, in nearly every program. This cannot call
// is_proxy_fd, which may use vector registers.
bool keep_trapped_if_device(stub::Arguments& mmap) {
  if (!could_map_device(mmap[3], mmap[5])) return false;
  struct stat status;  // NOLINT(*-member-init): clearing it could call memset
  if (raw_call(SYS_fstat, mmap[4], &status) == 0 && is_proxy_mode(status.st_mode)) return true;
  mmap[3] |= kUntrappedMap;
  return false;
}

struct Hooked {
  const char* function;
  int number;
};

constexpr std::array kHooked{
    Hooked{"_Fork", SYS_clone},
    Hooked{"brk", SYS_brk},
    Hooked{"clone", SYS_clone},
    Hooked{"madvise", SYS_madvise},
    Hooked{"mlock", SYS_mlock},
    Hooked{"mlock2", SYS_mlock2},
    Hooked{"mmap", SYS_mmap},
    Hooked{"mprotect", SYS_mprotect},
    Hooked{"mremap", SYS_mremap},
    Hooked{"munlock", SYS_munlock},
    Hooked{"munmap", SYS_munmap},
    Hooked{"pkey_mprotect", SYS_pkey_mprotect},
    Hooked{"posix_madvise", SYS_madvise},
};

// `mov $number, %eax; syscall`, of which the first instruction becomes `jmp trampoline`.
constexpr size_t kSiteSize = 7;
constexpr size_t kJumpSize = 5;

// Returns the number of the system call at `address`, if that call is to be hooked.
std::optional<int> call_at(uint64_t address) {
  uint64_t bytes = 0;
  std::memcpy(&bytes, pointer_to(address), kSiteSize);
  const auto number = static_cast<int>(bytes >> 8);
  if ((bytes & 0xffff'0000'0000'ff) != 0x050f'0000'0000'b8) return std::nullopt;
  if (std::ranges::count(kHooked, number, &Hooked::number) == 0) return std::nullopt;
  return number;
}

// Returns the total number of sites, or 0 if a hooked function has none.
size_t find_sites() {
  constexpr size_t kLongestFunction = 256;
  void* libc = ::dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
  size_t found = 0;
  for (const Hooked& hooked : kHooked) {
    const uint64_t start = libc == nullptr ? 0 : address_of(::dlsym(libc, hooked.function));
    bool has_own = false;
    for (uint64_t at = start; start != 0 && at < start + kLongestFunction; ++at) {
      const std::optional<int> number = call_at(at);
      has_own = has_own || number == hooked.number;
      if (!number || std::ranges::count(sites, at + kSiteSize, &Site::resume) != 0) continue;
      if (found == sites.size()) return 0;
      sites[found++] = {*number, at + kSiteSize};
    }
    if (!has_own) return 0;
  }
  return found;
}

int64_t jump_distance(size_t index) {
  const uint64_t after_jump = sites[index].resume - kSiteSize + kJumpSize;
  return static_cast<int64_t>(address_of(kTrampolines) + (index * kTrampolineSize) - after_jump);
}

bool patch_libc() {
  const size_t count = find_sites();
  if (count == 0) return false;
  for (size_t index = 0; index < count; ++index) {
    if (jump_distance(index) != static_cast<int32_t>(jump_distance(index))) return false;
  }
  const auto [lowest, highest] =
      std::ranges::minmax(std::span(sites).first(count), {}, &Site::resume);
  const uint64_t start = (lowest.resume - kSiteSize) & ~(kPageSize - 1);
  const uint64_t length = highest.resume - kSiteSize + sizeof(uint64_t) - start;
  if (raw_call(SYS_mprotect, start, length, PROT_READ | PROT_WRITE | PROT_EXEC) != 0) return false;
  for (size_t index = 0; index < count; ++index) {
    // The patch is one store, since another library's constructor may have started threads. The
    // bytes after the jump are written back unchanged.
    auto* site = static_cast<volatile uint64_t*>(pointer_to(sites[index].resume - kSiteSize));
    const uint64_t jump = 0xe9 | (uint64_t{static_cast<uint32_t>(jump_distance(index))} << 8);
    *site = (*site & (~uint64_t{0} << (8 * kJumpSize))) | jump;
  }
  raw_call(SYS_mprotect, start, length, PROT_READ | PROT_EXEC);
  return true;
}

// If patching fails, the process is served by the tracer, as a static program is.
[[gnu::constructor]] void install_hooks() {
  const int errno_before = errno;
  alignas(kPageSize) static constinit stub::Pages own{};
  rseq_offset = static_cast<const ptrdiff_t*>(::dlsym(RTLD_DEFAULT, "__rseq_offset"));
  if (raw_call(SYS_madvise, address_of(&own.watch), kPageSize, MADV_WIPEONFORK) == 0 &&
      patch_libc())
    pages = &own;
  errno = errno_before;
}

}  // namespace

// Returns the place at which to enter the stub, or null if the call can be made unchanged.
const std::byte* route(stub::Frame& frame) {
  const bool from_stub = (frame.call.number & ~int64_t{UINT32_MAX}) == kFromStub;
  frame.call.number = static_cast<int32_t>(frame.call.number);
  if (pages == nullptr) return nullptr;
  if (stub::is_fork(frame.call, read_clone_flags)) return route_fork(frame);
  const bool watched = stub::changes_watched_memory(frame.call, pages->watch);
  const bool is_trapped = frame.call.number == SYS_mmap && keep_trapped_if_device(frame.call.args);
  if (!watched && !from_stub && !is_trapped) return nullptr;
  prepare_for_stub(frame);
  return watched ? stub::kAskFirst : stub::kStart;
}

long with_errno(long result) { return as_libc_result(result); }

long long_ioctl(int descriptor, unsigned long request, uint64_t argument) {
  return ::ioctl(descriptor, request, argument);
}

// A signal handler cannot tell which call libc's `syscall` was making, so it has not restarted it.
long after_eintr(long number, uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e,
                 uint64_t f) {
  if (is_eintr_stray({number, {a, b, c, d, e, f}})) return ::syscall(number, a, b, c, d, e, f);
  return with_errno(-EINTR);
}

void note_ignored_signal(int number) { perhaps_ignored |= stub::signal_bit(number); }

long call_from_stub(const stub::Call& call) {
  long result = call.number | kFromStub;
  asm volatile(R"(
      mov 24(%[args]), %%r10
      mov 32(%[args]), %%r8
      mov 40(%[args]), %%r9
      lea 1f(%%rip), %%rcx
      jmp devgate_hook
      syscall
    1:
  )"
               : "+a"(result)
               : "D"(call.args[0]), "S"(call.args[1]),
                 "d"(call.args[2]), [args] "b"(call.args.data())
               : "rcx", "r8", "r9", "r10", "r11", "cc", "memory");
  return with_errno(result);
}

}  // namespace devgate::preload
