// System calls that pass neither libc nor this library's hooks. They leave errno alone.
#pragma once

#include <pthread.h>

#include <cerrno>
#include <concepts>
#include <cstdint>
#include <utility>

#include "client/preload/next.h"
#include "proto/stub.h"

namespace devgate::preload {

inline uint64_t as_word(const volatile void* pointer) { return std::bit_cast<uintptr_t>(pointer); }
inline uint64_t as_word(std::convertible_to<int64_t> auto number) {
  return static_cast<uint64_t>(number);
}

// Returns a negative errno if the call fails. It is always inlined, so that the hooks get no
// copy of it that uses vector registers.
[[gnu::always_inline]] inline long raw_call(long number, auto... arguments) {
  const stub::Arguments args{as_word(arguments)...};
  asm volatile("mov %[d], %%r10; mov %[e], %%r8; mov %[f], %%r9; syscall"
               : "+a"(number)
               : "D"(args[0]), "S"(args[1]),
                 "d"(args[2]), [d] "rm"(args[3]), [e] "rm"(args[4]), [f] "rm"(args[5])
               : "rcx", "r8", "r9", "r10", "r11", "memory");
  return number;
}

// Lets the thread be cancelled while `call` sleeps, as libc's own wrappers do.
long as_cancellation_point(const auto& call) {
  int type = PTHREAD_CANCEL_DEFERRED;
  // NOLINTNEXTLINE(cert-pos47-c,concurrency-thread-canceltype-asynchronous): it is a system call
  ::pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
  const long result = call();
  ::pthread_setcanceltype(type, nullptr);
  return result;
}

// Turns the result of a raw call into what libc's wrapper would return.
template <class Result = long>
Result as_libc_result(long result) {
  if (!stub::is_errno(result)) return static_cast<Result>(result);
  errno = static_cast<int>(-result);
  return -1;
}

// Calls libc's wrapper for the system call `number`, and returns as a raw call does. An allocator
// may call before this library has started, when looking the wrapper up would call that allocator.
template <class Function>
long call_libc(Next<Function>& function, long number, auto... arguments) {
  Function* const wrapper = function.if_known();
  if (wrapper == nullptr) return raw_call(number, arguments...);
  const int errno_before = errno;
  const long result = wrapper(arguments...);
  return result == -1 ? -std::exchange(errno, errno_before) : result;
}

}  // namespace devgate::preload
