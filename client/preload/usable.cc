#include "client/preload/usable.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "client/preload/raw_call.h"

namespace devgate::preload {
namespace {

bool is_writable(uint64_t start, uint64_t end) {
  const uint64_t first_page = start & ~(kPageSize - 1);
  return raw_call(SYS_madvise, first_page, end - first_page, MADV_POPULATE_WRITE) == 0;
}

// A requeue of no waiters only reads the word, and costs less than madvise.
bool is_readable(uint64_t start, uint64_t end) {
  for (uint64_t at = start & ~(sizeof(uint32_t) - 1); at < end; at = (at | (kPageSize - 1)) + 1) {
    if (raw_call(SYS_futex, at, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, at) == -EFAULT) return false;
  }
  return true;
}

// The part of this thread's stack that is known to be writable. It is empty at first.
[[gnu::tls_model("initial-exec")]] constinit thread_local uint64_t stack_low = UINT64_MAX;
[[gnu::tls_model("initial-exec")]] constinit thread_local uint64_t stack_top = 0;

// Most arguments lie in a caller's stack frame, and this test saves them a system call.
bool is_in_callers_frames(uint64_t start, uint64_t end) {
  constexpr uint64_t kDeepest = uint64_t{1} << 20;
  const uint64_t frame = address_of(__builtin_frame_address(0));
  if (start < frame || end - frame > kDeepest) return false;
  if (frame >= stack_low) return end <= stack_top;
  // glibc puts a thread's descriptor above its stack. The kernel puts the AT_RANDOM bytes above the
  // main thread's.
  for (const uint64_t top : {uint64_t{::pthread_self()}, uint64_t{::getauxval(AT_RANDOM)}}) {
    if (top < end || top - frame > kDeepest || !is_writable(frame, top)) continue;
    stack_top = top;
    stack_low = frame & ~(kPageSize - 1);
    return true;
  }
  return false;
}

}  // namespace

bool is_usable(uint64_t address, uint64_t size, bool write) {
  const uint64_t end = address + size;
  return end >= address &&
         (is_in_callers_frames(address, end) || (write ? is_writable : is_readable)(address, end));
}

}  // namespace devgate::preload
