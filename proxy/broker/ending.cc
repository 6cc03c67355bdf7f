#include "proxy/broker/ending.h"

#include "proxy/escort/protocol.h"
#include "proxy/os/locks.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"

namespace devgate {

bool has_ended(const SandboxFolder& folder) {
  const auto alive = open_file(folder.alive_lock(), O_RDONLY | O_NONBLOCK);
  return alive ? lock_file(alive->get(), false).has_value() : alive.error() == Errno{ENOENT};
}

Result<> ask_to_end(const SandboxFolder& folder, std::chrono::milliseconds limit) {
  const UniqueFd control =
      TRY(explain(connect_to(folder.control_socket(), SOCK_SEQPACKET | SOCK_NONBLOCK),
                  "connecting to the sandbox's supervisor"));
  TRY(explain(send_message(control.get(), escort::Control{}),
              "asking the supervisor to end the sandbox"));
  wait_readable(control.get(), limit);
  return {};
}

}  // namespace devgate
