// The requests that the worker sends to the tracer, and that a launcher or the broker sends to the
// supervisor.
//
// The tracer sees the sandbox's task ids, and the worker sees the host's. To translate them, the
// tracer starts by sending a ReplyMessage on each channel with a file that both then hold: the
// carrier. A request is about the task that is set as the carrier's owner (file_owner.h).
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>

#include "policy/extent.h"
#include "proxy/os/process.h"
#include "proxy/os/socket.h"

namespace devgate::escort {

enum class Op : uint8_t {
  // On the look-up channel.
  kFindNode,            // (dirfd, follow) and a path -> device and inode, if it is a device node
  kOpenMemory,          // -> /proc/PID/mem, the thread group, and whether exec would leave it stale
  kOpenMaps,            // -> /proc/PID/maps
  kFetchEventfd,        // (fd) -> a copy; EINVAL if it is something else
  kFetchFile,           // (fd) -> a copy; EINVAL unless it is a regular file
  kOpenSharedArea,      // (address, writable) -> the memory file mapped there, and its page size
  kHasPendingSignal,    // -> whether the task has a signal that it does not block
  kVetListener,         // a descriptor and no task; fails unless it is a listener, in a container
  kFetchStandardError,  // -> a copy; ECANCELED if the process has asked for quiet
  kFindSocket,          // (fd) -> its inode; ENOTSOCK if it is something else
  kInnerPid,            // -> the id of its process in the sandbox's pid namespace
  kOpenSmaps,           // -> /proc/PID/smaps
  kHasDirectDescriptor,  // -> whether it has a file open with O_DIRECT

  // On the tracer channel, in this order. From kSeize to kPark, nothing else may be asked there.
  kSeize,            // attaches to a task that waits in a notification
  kDivert,           // (code, pages, follow): sends it into that stub, or with 0 into a new one
  kStartHelper,      // -> a new thread of that process, with a descriptor table of its own
  kBorrow,           // the helper asks the worker for a descriptor, with kInjectFdRequest
  kMap,              // (address, length, prot, flags, offset) of that descriptor -> the address
  kUnmap,            // (address, length)
  kMakeUserfaultfd,  // from that descriptor, which is /dev/userfaultfd -> its number
  kSendMessage,      // (address of a msghdr) on that descriptor
  kPark,             // ends the helper; the task stays stopped
  kRelease,          // (has_result, result): resumes a parked task

  // On the tracer channel too. TracedThreads says what they mean.
  kAttach,
  kExcuse,  // lists a task as waiting for the worker, for the next of these two
  kAttachSiblings,
  kFreeze,
  kThaw,      // its task is a process
  kUnfollow,  // its task is a process

  // On the tracer channel too, for the threads that blocked_threads.h finds.
  kRestartFutexWaits,  // the payload lists ranges
  kRepeatDiscards,     // (code, pages): each makes its madvise again, from that stub
};

// For these operations, the reply's first value is a task, which is passed as the carrier's owner.
constexpr bool answers_with_task(Op op) { return op == Op::kOpenMemory || op == Op::kStartHelper; }

inline constexpr size_t kPayloadSize = 4096;
inline constexpr size_t kMaxExcused = 1024;
inline constexpr size_t kMaxRanges = kPayloadSize / sizeof(Extent);

struct Question {
  Op op = Op::kFindNode;
  std::array<uint8_t, 7> unused{};
  std::array<uint64_t, 5> args{};
  std::array<char, kPayloadSize> payload{};  // a path or a list, padded with zeros
};

struct Answer {
  int64_t error = 0;
  std::array<uint64_t, 2> values{};
};

struct Reply {
  std::array<uint64_t, 2> values{};
  UniqueFd descriptor;
};

inline SysResult<> send_answer(int channel, const SysResult<Reply>& reply) {
  // Sending a descriptor can fail on a healthy channel, when too many are in flight.
  const SysResult<> sent =
      reply ? send_message(channel, Answer{0, reply->values}, reply->descriptor.get())
            : tl::unexpected(reply.error());
  return sent ? sent : send_message(channel, Answer{sent.error().value, {}});
}

inline SysResult<Reply> receive_answer(int channel) {
  Answer answer;
  Received received = TRY(receive_message(channel, answer));
  if (answer.error != 0) return fail(static_cast<int>(answer.error));
  return Reply{answer.values, std::move(received.descriptor)};
}

// The ioctl with which a helper asks for its descriptor, and the number that it gets.
inline constexpr uint32_t kBorrowRequest = 0x0000DE01;
inline constexpr int kBorrowedNumber = 0;

// A message from a launcher or the daemon on the control socket. The supervisor ends the sandbox
// when a launcher hangs up, and hangs up itself once the sandbox is gone.
struct Control {
  enum class Kind : uint8_t { kAttach, kEnd, kAttachContainer, kWatchContainer };
  Kind kind = Kind::kEnd;
  std::array<uint8_t, 3> unused{};
  pid_t init = 0;  // with all but kEnd; kAttach also carries the seccomp listener
};

// The broker's settings for a supervisor. They are followed by the paths of the files that join the
// worker's cgroups, one a line.
struct Terms {
  uint32_t attach_seconds = 0;  // the wait for the container or command; 0 is for ever
  uint32_t for_container = 0;
  uint32_t has_caller = 0;
  uid_t caller = 0;
};

// In a process's environment, this asks not to be told of denials.
inline constexpr const char* kQuietVariable = "DEVGATE_QUIET";

// The supervisor's last message to a launcher. It is also written to the sandbox's lock file, whose
// modification time then says when the sandbox ended.
enum class Ending : uint8_t { kExited, kAsked, kWorkerDied, kDeviceHung, kTracerDied };

// The worker sends this on the listener channel, to end the sandbox and quarantine these devices.
struct Hang {
  uint64_t locks = 0;  // a bit for each device's lock
};

// The descriptors that the supervisor starts with.
enum Inherited : uint8_t {
  kReadyChannel = kFirstInherited,
  kTermsFile,
  kControlSocket,
  kCallerSocket,  // takes one connection from a non-root lease owner, to watch or to end
  kListenerChannel,
  kLookupChannel,
  kTracerChannel,
  kWorkerPidfd,
  kLifeline,   // hangs up once the worker and all its executors have gone
  kFirstLock,  // the sandbox's and its devices'
};

}  // namespace devgate::escort
