// The requests that the worker sends to the tracer.
//
// The tracer sees the sandbox's task ids, and the worker sees the host's. To translate them, the
// tracer starts by sending a ReplyMessage on each channel with a file that both then hold: the
// carrier. A request is about the task that is set as the carrier's owner (file_owner.h).
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>

#include "policy/base/extent.h"
#include "proxy/ipc/reply.h"
#include "proxy/os/process.h"

namespace devgate::tracer {

enum class Op : uint8_t {
  // On the look-up channel.
  kFindNode,            // (dirfd, follow) and a path -> device and inode, if it is a device node
  kOpenMemory,          // -> /proc/PID/mem, the thread group, and whether exec would leave it stale
  kOpenMaps,            // -> /proc/PID/maps
  kFetchEventfd,        // (fd) -> a copy; EINVAL if it is something else
  kFetchFile,           // (fd) -> a copy; EINVAL unless it is a regular file
  kOpenSharedArea,      // (address, writable) -> the memory file mapped there, and its page size
  kHasPendingSignal,    // -> whether the task has a signal that it does not block
  kCheckListener,       // a descriptor and no task; fails unless it is a listener, in a container
  kFetchStandardError,  // -> a copy; ECANCELED if the process has asked for quiet
  kFindSocket,          // (fd) -> its inode; ENOTSOCK if it is something else
  kInnerPid,            // -> the id of its process in the sandbox's pid namespace
  kOpenSmaps,           // -> /proc/PID/smaps
  kHasDirectDescriptor,  // -> whether it has a file open with O_DIRECT
  kFetchEpoll,           // (fd) -> a copy; EINVAL if it is something else
  kIsNonblocking,        // (fd) -> whether it has O_NONBLOCK

  // On the tracer channel, in this order. From kSeize to kPark, nothing else may be asked there.
  kSeize,            // attaches to a task that waits in a notification
  kRedirect,         // (code, pages, follow): sends it into that stub, or with 0 into a new one
  kStartHelper,      // -> a new thread of that process, with a descriptor table of its own
  kReceiveFd,        // the helper asks the worker for a descriptor, with kInjectFdRequest
  kMap,              // (address, length, prot, flags, offset) of that descriptor -> the address
  kUnmap,            // (address, length)
  kMakeUserfaultfd,  // from that descriptor, which is /dev/userfaultfd -> its number
  kSendMessage,      // (address of a msghdr) on that descriptor
  kPark,             // ends the helper; the task stays stopped
  kRelease,          // (has_result, result): resumes a parked task

  // On the tracer channel too. TracedThreads says what they mean.
  kAttach,
  kMarkBlocked,  // lists a task as waiting for the worker, for the next of these two
  kAttachSiblings,
  kFreeze,
  kThaw,      // its task is a process
  kUnfollow,  // its task is a process

  // On the tracer channel too, for the threads that blocked_threads.h finds.
  kRestartFutexWaits,  // the payload lists ranges
  kRepeatDiscards,     // (code, pages): each makes its madvise again, from that stub
};

// For these operations, the reply's first value is a task, which is passed as the carrier's owner.
constexpr bool replies_with_task(Op op) { return op == Op::kOpenMemory || op == Op::kStartHelper; }

inline constexpr size_t kPayloadSize = 4096;
inline constexpr size_t kMaxBlockedTids = 1024;
inline constexpr size_t kMaxRanges = kPayloadSize / sizeof(Extent);

struct RequestMessage {
  Op op = Op::kFindNode;
  std::array<uint8_t, 7> unused{};
  std::array<uint64_t, 5> args{};
  std::array<char, kPayloadSize> payload{};  // a path or a list, padded with zeros
};

// The ioctl with which a helper asks for its descriptor, and the number that it gets.
inline constexpr uint32_t kInjectFdRequest = 0x0000DE01;
inline constexpr int kInjectedFd = 0;

}  // namespace devgate::tracer
