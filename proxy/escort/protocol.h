// Everything that can be asked of the escort. It trusts none of it, and acts only on tasks of its
// own sandbox.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>

#include "policy/extent.h"
#include "proxy/os/process.h"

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
  kSeize,            // takes hold of a task that waits in a notification
  kDivert,           // (code, pages, follow): sends it into that stub, or with 0 into a new one
  kStartHelper,      // -> a new thread of that process, with a descriptor table of its own
  kBorrow,           // the helper asks the worker for a descriptor, with kBorrowRequest
  kMap,              // (address, length, prot, flags, offset) of that descriptor -> the address
  kUnmap,            // (address, length)
  kMakeUserfaultfd,  // from that descriptor, which is /dev/userfaultfd -> its number
  kSendMessage,      // (address of a msghdr) on that descriptor
  kPark,             // ends the helper; the task stays stopped
  kRelease,          // (has_result, result): resumes a parked task

  // On the tracer channel too. TracedThreads says what they mean.
  kAttach,
  kAttachSiblings,  // the payload lists the excused tasks
  kFreeze,          // the same
  kThaw,            // its task is a process
  kUnfollow,        // the same

  // And these, for the threads that sleepers.h finds.
  kRestartFutexWaits,  // the payload lists ranges
  kRepeatDiscards,     // (code, pages): each makes its madvise again, from that stub
};

inline constexpr size_t kPayloadSize = 4096;
inline constexpr size_t kMaxExcused = kPayloadSize / sizeof(pid_t);
inline constexpr size_t kMaxRanges = kPayloadSize / sizeof(Extent);

struct Question {
  Op op = Op::kFindNode;
  std::array<uint8_t, 3> unused{};
  pid_t task = 0;
  std::array<uint64_t, 5> args{};
  std::array<char, kPayloadSize> payload{};  // a path or a list, padded with zeros
};

struct Answer {
  int64_t error = 0;
  std::array<uint64_t, 2> values{};
};

// The ioctl with which a helper asks for its descriptor, and the number that it gets.
inline constexpr uint32_t kBorrowRequest = 0x0000DE01;
inline constexpr int kBorrowedNumber = 0;

// What a launcher or the daemon says on the control socket. The escort ends the sandbox when a
// launcher hangs up, and hangs up itself once the sandbox is gone.
struct Control {
  enum class Kind : uint8_t { kAttach, kEnd, kAttachContainer, kWatchContainer };
  Kind kind = Kind::kEnd;
  std::array<uint8_t, 3> unused{};
  pid_t init = 0;  // with all but kEnd; kAttach also carries the seccomp listener
};

// What the broker says of the sandbox.
struct Terms {
  uint32_t attach_seconds = 0;  // how long it waits for its container or command; 0 is for ever
  uint32_t for_container = 0;
  uint32_t has_caller = 0;
  uid_t caller = 0;
};

// In a process's environment, this asks not to be told of denials.
inline constexpr const char* kQuietVariable = "DEVGATE_QUIET";

// The last word to a launcher. It is also written to the sandbox's lock, whose time says when.
enum class Ending : uint8_t { kExited, kAsked, kWorkerDied, kDeviceHung };

// From the worker, on the listener channel. It ends the sandbox, and quarantines these devices.
struct Hang {
  uint64_t locks = 0;  // a bit for each device's lock
};

// The descriptors that the escort starts with.
enum Inherited : uint8_t {
  kReadyChannel = kFirstInherited,
  kTermsFile,
  kControlSocket,
  kCallerSocket,  // like the control socket, but for one visit by the caller
  kListenerChannel,
  kLookupChannel,
  kTracerChannel,
  kWorkerPidfd,
  kLifeline,   // hangs up once the worker and all its executors have gone
  kFirstLock,  // the sandbox's and its devices'
};

}  // namespace devgate::escort
