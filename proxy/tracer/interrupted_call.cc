#include "proxy/tracer/interrupted_call.h"

#include <linux/major.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>

#include <algorithm>
#include <climits>

#include "policy/base/extent.h"
#include "proxy/os/process.h"
#include "proxy/os/socket.h"
#include "proxy/os/values.h"
#include "proxy/os/waiting.h"

namespace devgate::tracer {
namespace {

using std::chrono::nanoseconds;

enum class Timeout : uint8_t { kNone, kMilliseconds, kTimespec, kReceive, kSend };
enum class Buffer : uint8_t { kNone, kPlain, kVector, kMessage };

// A call that the kernel does not simply restart.
struct NonRestartingCall {
  int number = 0;
  Timeout timeout = Timeout::kNone;
  size_t timeout_argument = 0;
  int64_t result_at_deadline = -EAGAIN;
  Buffer buffer = Buffer::kNone;  // set if the call waits until all of it is moved
  size_t flags_argument = 0;
  size_t count_argument = 0;  // set if the call resumes as itself, with a smaller count
};

// Linux moves no more in one call.
constexpr uint64_t kLargestCount = 0x7ffff000;

constexpr std::array kNonRestartingCalls{
    NonRestartingCall{SYS_epoll_wait, Timeout::kMilliseconds, 3, 0},
    NonRestartingCall{SYS_epoll_pwait, Timeout::kMilliseconds, 3, 0},
    NonRestartingCall{SYS_epoll_pwait2, Timeout::kTimespec, 3, 0},
    NonRestartingCall{SYS_io_getevents, Timeout::kTimespec, 4, 0},
    NonRestartingCall{SYS_rt_sigtimedwait, Timeout::kTimespec, 2},
    NonRestartingCall{SYS_semop},
    NonRestartingCall{SYS_semtimedop, Timeout::kTimespec, 3},
    NonRestartingCall{SYS_accept, Timeout::kReceive},
    NonRestartingCall{SYS_accept4, Timeout::kReceive},
    NonRestartingCall{.number = SYS_getrandom, .count_argument = 1},
    NonRestartingCall{.number = SYS_read, .timeout = Timeout::kReceive, .count_argument = 2},
    NonRestartingCall{SYS_readv, Timeout::kReceive},
    NonRestartingCall{SYS_recvfrom, Timeout::kReceive, 0, -EAGAIN, Buffer::kPlain, 3},
    NonRestartingCall{SYS_recvmsg, Timeout::kReceive, 0, -EAGAIN, Buffer::kMessage, 2},
    NonRestartingCall{SYS_recvmmsg, Timeout::kReceive},
    NonRestartingCall{SYS_connect, Timeout::kSend, 0, -EINPROGRESS},
    NonRestartingCall{.number = SYS_sendfile, .timeout = Timeout::kSend, .count_argument = 3},
    NonRestartingCall{SYS_sendmmsg, Timeout::kSend},
    NonRestartingCall{SYS_sendmsg, Timeout::kSend, 0, -EAGAIN, Buffer::kMessage, 2},
    NonRestartingCall{SYS_sendto, Timeout::kSend, 0, -EAGAIN, Buffer::kPlain, 3},
    NonRestartingCall{SYS_write, Timeout::kSend, 0, -EAGAIN, Buffer::kPlain},
    NonRestartingCall{SYS_writev, Timeout::kSend, 0, -EAGAIN, Buffer::kVector},
};

const NonRestartingCall* find_non_restarting(const Registers& registers) {
  const auto* found =
      std::ranges::find(kNonRestartingCalls, registers.call(), &NonRestartingCall::number);
  return found == kNonRestartingCalls.end() ? nullptr : found;
}

uint64_t flags_of(const NonRestartingCall& call, const Arguments& args) {
  return call.flags_argument == 0 ? 0 : args.at(call.flags_argument);
}

uint64_t count_of(const NonRestartingCall& call, const Arguments& args) {
  return std::min(args.at(call.count_argument), kLargestCount);
}

bool waits_for_all(const NonRestartingCall& call, const Arguments& args) {
  if (call.count_argument != 0) return true;
  const uint64_t flags = flags_of(call, args);
  if (call.buffer == Buffer::kNone || (flags & (MSG_DONTWAIT | MSG_PEEK)) != 0) return false;
  return call.timeout == Timeout::kSend || (flags & MSG_WAITALL) != 0;
}

// The first stretch of the call's buffer that lies past `moved` bytes. ENODATA if there is none.
SysResult<Extent> rest_of_buffer(const os::Task& task, const NonRestartingCall& call,
                                 const Arguments& args, uint64_t moved) {
  std::vector<std::array<uint64_t, 2>> vector{{args[1], args[2]}};
  if (call.buffer != Buffer::kPlain) {
    const os::UniqueFd memory = TRY(task.memory());
    auto [address, count] = vector[0];
    if (call.buffer == Buffer::kMessage) {
      const auto message = TRY(os::read_value<msghdr>(memory.get(), address));
      // Control data ends a receive natively, and the rest would be read with no room for more.
      const bool has_control =
          message.msg_control != nullptr || (message.msg_flags & MSG_CTRUNC) != 0;
      if (call.timeout == Timeout::kReceive && has_control) return fail(ENODATA);
      address = address_of(message.msg_iov);
      count = message.msg_iovlen;
    }
    vector.assign(std::min<uint64_t>(count, IOV_MAX), {});
    TRY(os::read_at(memory.get(), address, std::as_writable_bytes(std::span(vector))));
  }
  for (const auto [start, length] : vector) {
    if (moved < length) return Extent{start + moved, start + length};
    moved -= length;
  }
  return fail(ENODATA);
}

// Returns nothing if the call has no timeout. ENOTSOCK means that its descriptor cannot have caused
// the EINTR.
SysResult<std::optional<nanoseconds>> timeout_of(const os::Task& task,
                                                 const NonRestartingCall& call,
                                                 const Arguments& args) {
  constexpr int64_t kLongestSeconds = int64_t{1} << 30;
  const uint64_t given = args.at(call.timeout_argument);
  timespec time{};
  if (call.timeout == Timeout::kMilliseconds && low_int(given) >= 0) {
    return std::chrono::milliseconds(low_int(given));
  }
  if (call.timeout == Timeout::kTimespec && given != 0) {
    time = TRY(os::read_value<timespec>(TRY(task.memory()).get(), given));
  } else if (call.timeout == Timeout::kReceive || call.timeout == Timeout::kSend) {
    const os::UniqueFd file = TRY(task.descriptor(low_int(args[0])));
    const auto set = TRY(os::socket_option<timeval>(
        file.get(), call.timeout == Timeout::kSend ? SO_SNDTIMEO : SO_RCVTIMEO));
    if (set.tv_sec == 0 && set.tv_usec == 0) return std::nullopt;
    time = {set.tv_sec, set.tv_usec * 1000};
  } else {
    return std::nullopt;
  }
  return std::chrono::seconds(std::clamp<int64_t>(time.tv_sec, 0, kLongestSeconds)) +
         nanoseconds(std::clamp<int64_t>(time.tv_nsec, 0, std::nano::den));
}

// A short count is natural for a file that does not block, is full, has failed or holds messages.
bool would_wait(int file) {
  const auto status = os::status_of(file);
  if (!status || (::fcntl(file, F_GETFL) & O_NONBLOCK) != 0 || os::wait_for_events(file, 0, {}))
    return false;
  return S_ISFIFO(status->st_mode) || S_ISCHR(status->st_mode) ||
         os::socket_option<int>(file, SO_TYPE) == SOCK_STREAM;
}

// Whether a call with a count argument would natively have gone on to the end of its count or
// input.
bool would_finish_count(const os::Task& task, const Registers& call) {
  if (call.call() == SYS_getrandom) return true;
  const auto file = task.descriptor(low_int(call.arguments()[0]));
  const auto status = file ? os::status_of(file->get()) : fail(EBADF);
  if (!status) return false;
  if (call.call() == SYS_read)
    return S_ISCHR(status->st_mode) && major(status->st_rdev) == MEM_MAJOR;
  return S_ISREG(status->st_mode) || (S_ISSOCK(status->st_mode) && would_wait(file->get()));
}

}  // namespace

bool InterruptedCall::matches_node_pattern(const Registers& returned) {
  const NonRestartingCall* call = find_non_restarting(returned);
  if (call == nullptr) return false;
  const Arguments args = returned.arguments();
  const int64_t result = returned.result();
  if (result <= 0) return result == -EINTR;
  // Short reads are common, but those of /dev/zero and /dev/urandom end after whole pages.
  if (call->number == SYS_read && !page_aligned(as_register(result))) return false;
  if (call->count_argument != 0) return as_register(result) < count_of(*call, args);
  return waits_for_all(*call, args) &&
         (call->buffer != Buffer::kPlain || as_register(result) < args[2]);
}

std::optional<InterruptedCall> InterruptedCall::of(os::Task task, const Registers& returned,
                                                   Time began) {
  if (!matches_node_pattern(returned)) return std::nullopt;
  const NonRestartingCall& call = *find_non_restarting(returned);
  const auto timeout = timeout_of(task, call, returned.arguments());
  if (!timeout && returned.result() < 0) return std::nullopt;
  InterruptedCall made(std::move(task), returned);
  if (const std::optional<nanoseconds> length = timeout.value_or(std::nullopt)) {
    made.deadline_ = began + *length;
  }
  made.result_at_deadline_ = call.result_at_deadline;
  return made;
}

Registers InterruptedCall::ended_with(int64_t result) const {
  Registers registers = original_;
  registers.set_result(moved_ > 0 ? as_signed(moved_) : result);
  registers.cancel_call();  // so that the kernel restarts nothing
  return registers;
}

bool InterruptedCall::set_up_remainder(Registers& registers) const {
  const NonRestartingCall& call = *find_non_restarting(original_);
  const Arguments args = original_.arguments();
  registers = original_;
  if (moved_ == 0) {
    registers.set_up_call(call.number, args);
    return true;
  }
  if (call.count_argument != 0) {
    if (moved_ >= count_of(call, args) || !would_finish_count(task_, original_)) return false;
    Arguments shorter = args;
    shorter.at(call.count_argument) = count_of(call, args) - moved_;
    // The buffer comes just before its count. sendfile keeps its own place.
    if (call.number != SYS_sendfile) shorter.at(call.count_argument - 1) += moved_;
    registers.set_up_call(call.number, shorter);
    return true;
  }
  const auto rest = rest_of_buffer(task_, call, args, moved_);
  const auto file = task_.descriptor(low_int(args[0]));
  if (!rest || !file || !would_wait(file->get())) return false;
  const int on_socket = call.timeout == Timeout::kSend ? SYS_sendto : SYS_recvfrom;
  registers.set_up_call(call.flags_argument == 0 ? SYS_write : on_socket,
                        {args[0], rest->start, rest->length(), flags_of(call, args)});
  return true;
}

bool InterruptedCall::advance(Registers& registers) {
  int64_t result = registers.result();
  bool unfinished =
      result == -EINTR || (-result >= os::kRestartSys && -result <= os::kRestartNoHandler);
  if (result > 0 && waits_for_all(*find_non_restarting(original_), original_.arguments())) {
    moved_ += as_register(result);
    unfinished = true;
  }
  if (unfinished && deadline_ && std::chrono::steady_clock::now() >= *deadline_) {
    result = result_at_deadline_;
  } else if (unfinished && set_up_remainder(registers)) {
    return true;
  }
  registers = ended_with(result);
  return false;
}

}  // namespace devgate::tracer
