#include "proxy/ipc/sandbox_dir.h"

#include "policy/base/cast.h"
#include "proxy/ipc/stored_record.h"
#include "proxy/os/socket.h"

namespace devgate::ipc {

Result<os::UniqueFd> connect_to_supervisor(const SandboxDir& dir) {
  auto supervisor = os::connect_to(dir.control_socket(), SOCK_SEQPACKET);
  if (!supervisor && supervisor.error() == Errno{EACCES}) {
    supervisor = os::connect_to(dir.peer_socket(), SOCK_SEQPACKET);
  }
  return explain(std::move(supervisor), "connecting to the sandbox's supervisor");
}

Result<SandboxRecord> read_record(const SandboxDir& dir) {
  auto stored = load_record(dir);
  if (!stored && !os::status_at(AT_FDCWD, dir.alive_lock()))
    return fail("its lease has ended, or " + dir.path.native() + " is out of reach");
  return TRY(std::move(stored)).record;
}

// The file is read and not mapped, since the untrusted worker writes it.
Counters read_counters(int file) {
  Counters counters;
  std::ignore = os::read_at(file, 0, bytes_of(counters));
  return counters;
}

}  // namespace devgate::ipc
