#include "proxy/broker/folder.h"

#include "proxy/broker/stored_record.h"
#include "proxy/os/cast.h"
#include "proxy/os/socket.h"

namespace devgate {

Result<UniqueFd> connect_to_escort(const SandboxFolder& folder) {
  auto escort = connect_to(folder.control_socket(), SOCK_SEQPACKET);
  if (!escort && escort.error() == Errno{EACCES}) {
    escort = connect_to(folder.caller_socket(), SOCK_SEQPACKET);
  }
  return explain(std::move(escort), "connecting to the sandbox's supervisor");
}

Result<SandboxRecord> read_record(const SandboxFolder& folder) {
  auto stored = load_record(folder);
  if (!stored && !status_at(AT_FDCWD, folder.alive_lock()))
    return fail("its lease has ended, or " + folder.path.native() + " is out of reach");
  return TRY(std::move(stored)).record;
}

// The file is read and not mapped, since the untrusted worker writes it.
Counters read_counters(int file) {
  Counters counters;
  std::ignore = read_at(file, 0, bytes_of(counters));
  return counters;
}

}  // namespace devgate
