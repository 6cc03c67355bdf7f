// What the broker, a launcher and the worker send to a sandbox's supervisor.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>

#include "proxy/ipc/reply.h"
#include "proxy/os/process.h"

namespace devgate::supervisor {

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
struct SupervisorConfig {
  uint32_t attach_seconds = 0;  // the wait for the container or command; 0 is for ever
  uint32_t for_container = 0;
  uint32_t has_peer = 0;
  uid_t peer_uid = 0;
};

// In a process's environment, this asks not to be told of denials.
inline constexpr const char* kQuietVariable = "DEVGATE_QUIET";

// The supervisor's last message to a launcher. It is also written to the sandbox's lock file, whose
// modification time then says when the sandbox ended.
enum class EndReason : uint8_t { kExited, kAsked, kWorkerDied, kDeviceHung, kTracerDied };

// The worker sends this on the listener channel, to end the sandbox and quarantine these devices.
struct Hang {
  uint64_t locks = 0;  // a bit for each device's lock
};

// The descriptors that the supervisor starts with.
enum Inherited : uint8_t {
  kReadyChannel = os::kFirstInherited,
  kConfigFile,
  kControlSocket,
  kPeerSocket,  // takes one connection from a non-root lease owner, to watch or to end
  kListenerChannel,
  kLookupChannel,
  kTracerChannel,
  kWorkerPidfd,
  kExitPipe,   // hangs up once the worker and all its executors have gone
  kFirstLock,  // the sandbox's and its devices'
};

}  // namespace devgate::supervisor
