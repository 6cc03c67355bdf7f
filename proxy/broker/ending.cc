#include "proxy/broker/ending.h"

#include "proxy/ipc/supervisor_protocol.h"
#include "proxy/os/locks.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"

namespace devgate::broker {

bool has_ended(const ipc::SandboxDir& dir) {
  const auto alive = os::open_file(dir.alive_lock(), O_RDONLY | O_NONBLOCK);
  return alive ? os::lock_file(alive->get(), false).has_value() : alive.error() == Errno{ENOENT};
}

Result<> ask_to_end(const ipc::SandboxDir& dir, std::chrono::milliseconds limit) {
  const os::UniqueFd control =
      TRY(explain(os::connect_to(dir.control_socket(), SOCK_SEQPACKET | SOCK_NONBLOCK),
                  "connecting to the sandbox's supervisor"));
  TRY(explain(os::send_message(control.get(), supervisor::Control{}),
              "asking the supervisor to end the sandbox"));
  os::wait_readable(control.get(), limit);
  return {};
}

}  // namespace devgate::broker
