#include "proxy/tracer/blocked_threads.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <algorithm>

#include "policy/base/cast.h"
#include "proxy/os/userfaultfd.h"

namespace devgate::tracer {
namespace {

constexpr int kSysFutexWait = 455;  // older headers lack it

bool may_wait_in(const stub::Call& call, std::span<const Extent> ranges) {
  const bool starts_there =
      std::ranges::any_of(ranges, [&](Extent range) { return range.contains(call.args[0]); });
  switch (call.number) {
    case SYS_futex:
    case SYS_restart_syscall:  // a timed wait goes on as this, with the arguments that it had
      return starts_there && (call.args[1] & FUTEX_PRIVATE_FLAG) == 0;
    case kSysFutexWait:
      return starts_there && (call.args[3] & FUTEX_PRIVATE_FLAG) == 0;
    default:
      return call.number == SYS_futex_waitv;  // it is rare, and a needless restart does no harm
  }
}

template <class Predicate>
SysResult<std::vector<pid_t>> blocked_threads(const os::Task& task, const Predicate& is_wanted) {
  std::vector<pid_t> threads = TRY(task.threads());
  std::erase_if(threads, [&](pid_t thread) { return !is_wanted(task.blocked_call_of(thread)); });
  return threads;
}

}  // namespace

SysResult<std::vector<pid_t>> shared_futex_waiters(const os::Task& task,
                                                   std::span<const Extent> ranges) {
  return blocked_threads(
      task, [&](const SysResult<stub::Call>& call) { return call && may_wait_in(*call, ranges); });
}

bool is_discard(const stub::Call& call) {
  return call.number == SYS_madvise && os::is_discard_advice(low_int(call.args[2]));
}

SysResult<std::vector<pid_t>> discarding_threads(const os::Task& task) {
  return blocked_threads(task, [](const SysResult<stub::Call>& call) {
    return call ? is_discard(*call) : call.error() == Errno{EAGAIN};
  });
}

}  // namespace devgate::tracer
