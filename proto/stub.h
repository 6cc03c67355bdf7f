// The stub is a few instructions with which a thread of a sandbox makes system calls for the
// worker. It uses no stack, so it can replace any memory of its own process. The worker trusts
// nothing that it reports.
#pragma once

#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <array>
#include <bit>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <span>

namespace devgate::stub {

using Arguments = std::array<uint64_t, 6>;

struct Call {
  int64_t number = 0;
  Arguments args{};
};

// Whether a system call that returned `result` has failed.
constexpr bool is_errno(int64_t result) { return result < 0 && result >= -4095; }

constexpr uint64_t signal_bit(int number) { return uint64_t{1} << (number - 1); }
inline constexpr uint64_t kIgnoredByDefault =
    signal_bit(SIGCHLD) | signal_bit(SIGCONT) | signal_bit(SIGURG) | signal_bit(SIGWINCH);

// A thread enters with rbx and rsp pointing at a Frame, and leaves as if it had made `call` itself.
// Signals are blocked meanwhile, except those that are ignored: the kernel would keep a blocked
// one, and cut another thread's call short with it.
struct Frame {
  Call call;
  uint64_t pages = 0;      // the address of the process's Pages
  uint64_t rseq = 0;       // the thread's rseq area, which the kernel writes at any time
  uint64_t countdown = 0;  // a counter to decrement on leaving, or 0
  uint64_t signal_mask = 0;
  uint64_t rip = 0;  // just after a `syscall` instruction
  uint64_t rsp = 0;
  uint64_t rbx = 0;
  uint64_t r12 = 0;
  uint64_t r13 = 0;
  uint64_t r14 = 0;
};

inline constexpr uint64_t kRedZone = 128;

// ioctl(-1, kRequest, frame, result of the last step, token) asks the worker what to do next.
inline constexpr uint32_t kRequest = 0x0000DE03;

// The worker's answers. Any other value is the result of the frame's call.
inline constexpr int64_t kAsk = -4001;           // make a request
inline constexpr int64_t kRunSteps = -4002;      // run the mailbox's steps, then make a request
inline constexpr int64_t kCallItself = -4003;    // leave, and make the frame's call after all
inline constexpr int64_t kCallFromStub = -4004;  // make it from here, where nothing redirects it
inline constexpr int64_t kExitThread = -4005;

// Steps that are not system calls.
inline constexpr int64_t kEnd = 0;    // its fifth argument is the token for the request
inline constexpr int64_t kCopy = -1;  // takes the arguments of memcpy

struct Step {
  Call call;
  uint64_t needs_success = 0;  // if the previous step failed, skip this and copy its result
  int64_t result = 0;
};

struct Mailbox {
  std::array<Step, 40> steps;
  std::array<std::byte, 1024> scratch;
};

// A range of pages in one word, so that a reader never sees half a change.
struct PageRange {
  static constexpr int kCountBits = 28;
  static constexpr uint64_t kLongest = (uint64_t{1} << kCountBits) - 1;  // the range has no end

  uint64_t word = 0;

  static constexpr PageRange of(uint64_t start, uint64_t end) {
    const uint64_t count = (end - start) >> 12;
    return {((start >> 12) << kCountBits) | (count < kLongest ? count : kLongest)};
  }

  constexpr bool overlaps(uint64_t start, uint64_t length) const {
    const uint64_t first = (word >> kCountBits) << 12;
    const uint64_t count = word & kLongest;
    if (start < first) return first - start < length;
    return count == kLongest || start - first < (count << 12);
  }
};

// Says which calls of a process the worker has to see. A fork wipes the preload library's copy.
struct Watch {
  uint32_t forks_under_way = 0;  // the process counts those that the worker does not see
  uint32_t wants_forks = 0;
  uint32_t idle_since = 0;  // 0 while a device uses any adopted memory, else a serial number
  uint32_t ranges_used = 0;
  std::array<PageRange, 256> ranges{};  // together they cover all adopted memory

  constexpr bool covers(uint64_t start, uint64_t length) const {
    for (size_t index = 0; index < ranges_used && index < ranges.size(); ++index) {
      if (ranges[index].overlaps(start, length)) return true;
    }
    return false;
  }
};

struct Pages {
  alignas(4096) Watch watch;
  alignas(4096) Mailbox mailbox;
};

struct Span {
  uint64_t start = 0;
  uint64_t length = 0;
};

// The kernel puts nothing here by itself, so a program's holes and fixed addresses stay its own.
inline constexpr Span kSpareAddresses{uint64_t{0x2a} << 40, uint64_t{1} << 40};

// A new mapping merges with its neighbours.
constexpr Span with_neighbours(Span span) {
  return {span.start - 4096, span.length + (2 * 4096UL)};
}

// The memory whose mapping a call may change. Most calls have none, and only mremap has two.
constexpr std::array<Span, 2> memory_changed_by(const Call& call) {
  constexpr uint64_t kLargestHeap = uint64_t{1} << 40;
  const Span named{call.args[0], call.args[1]};
  switch (call.number) {
    case SYS_madvise:
    case SYS_mlock:
    case SYS_mlock2:
    case SYS_mprotect:
    case SYS_munlock:
    case SYS_munmap:
    case SYS_pkey_mprotect:
      return {named};
    case SYS_mmap:
      return {(call.args[3] & MAP_FIXED) != 0 ? with_neighbours(named) : Span{}};
    case SYS_mremap:
      return {Span{named.start, named.length == 0 ? 1 : named.length},
              (call.args[3] & MREMAP_FIXED) != 0 ? with_neighbours({call.args[4], call.args[2]})
                                                 : Span{}};
    case SYS_brk:
      return {named.start != 0 ? Span{named.start, kLargestHeap} : Span{}};
    default:
      return {};
  }
}

constexpr bool changes_watched_memory(const Call& call, const Watch& watch) {
  const auto [first, second] = memory_changed_by(call);
  return (first.length != 0 && watch.covers(first.start, first.length)) ||
         (second.length != 0 && watch.covers(second.start, second.length));
}

// Whether a call makes a process with a copy of the caller's memory. `read_word` gives the word at
// an address, for the flags of clone3.
template <class ReadWord>
constexpr bool is_fork(const Call& call, const ReadWord& read_word) {
  if (call.number == SYS_clone) return (call.args[0] & CLONE_VM) == 0;
  if (call.number == SYS_clone3) return (read_word(call.args[0]) & CLONE_VM) == 0;
  return call.number == SYS_fork;
}

// The stub's code, which can run at any address. These are labels in it.
// NOLINTBEGIN(modernize-avoid-c-arrays)
#pragma GCC visibility push(hidden)
extern const std::byte kStart[] __asm__("devgate_stub_start");  // enter here to try the call first
extern const std::byte kAfterCall[] __asm__("devgate_stub_after_call");
extern const std::byte kAskFirst[] __asm__("devgate_stub_ask_first");  // or here, to ask first
extern const std::byte kAfterRequest[] __asm__("devgate_stub_after_request");
extern const std::byte kPastEnd[] __asm__("devgate_stub_past_end");
#pragma GCC visibility pop
// NOLINTEND(modernize-avoid-c-arrays)

inline uint64_t offset_of(const std::byte* label) {
  return std::bit_cast<uintptr_t>(label) - std::bit_cast<uintptr_t>(&kStart[0]);
}

inline std::span<const std::byte> code() { return {&kStart[0], offset_of(kPastEnd)}; }

}  // namespace devgate::stub
