#include "proxy/worker/control.h"

#include <thread>

#include "proxy/ipc/spec.h"
#include "proxy/os/files.h"
#include "proxy/os/socket.h"

namespace devgate::worker {
namespace {

Result<> revise(gate::Gate& gate, const os::UniqueFd& memfd) {
  const ipc::RevisionSpec spec =
      TRY(explain(os::read_all(memfd.get()), "reading").and_then(&ipc::decode_revision_spec));
  if (spec.digest == gate.policy_digest()) return {};
  std::vector<std::string> profiles;
  for (const auto& device : gate.devices()) profiles.push_back(device->policy().profile.name);
  return gate.revise(*TRY(policy::Catalog::load(spec.sources, profiles)), spec.digest,
                     spec.within_first);
}

template <class Handler>
SysResult<> serve_one(int listener, const Handler& handle) {
  const os::UniqueFd connection = TRY(os::accept_from(listener));
  ipc::WorkerCommand command{};
  os::Received received = TRY(os::receive_message(connection.get(), command));
  const SysResult<> done = handle(command, std::move(received.descriptor));
  return os::send_message(connection.get(), ipc::WorkerReply{done ? 0 : done.error().value});
}

}  // namespace

void serve_control(gate::Gate& gate, gate::AuditLog& audit, trace::Recorder& recorder,
                   int listener) {
  const auto handle = [&](ipc::WorkerCommand command, os::UniqueFd descriptor) -> SysResult<> {
    if (!descriptor) return fail(EBADF);
    if (command == ipc::WorkerCommand::kTrace) return recorder.add_reader(std::move(descriptor));
    if (command == ipc::WorkerCommand::kMoveLog) {
      audit.move_to(std::move(descriptor));
    } else if (command != ipc::WorkerCommand::kRevise || !revise(gate, descriptor)) {
      return fail(EINVAL);
    }
    return {};
  };
  for (;;) {
    // Accepting fails while the worker is out of descriptors.
    if (!serve_one(listener, handle)) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

void serve_peer_trace(trace::Recorder& recorder, os::UniqueFd listener, bool driver_is_shared) {
  std::ignore = serve_one(
      listener.get(), [&](ipc::WorkerCommand command, os::UniqueFd socket) -> SysResult<> {
        if (command != ipc::WorkerCommand::kTrace || recorder.has_seen_a_request())
          return fail(EPERM);
        // A trace holds the driver's raw replies, before a guard removes what they say about other
        // tenants.
        if (driver_is_shared) return fail(EACCES);
        return recorder.add_reader(std::move(socket));
      });
}

}  // namespace devgate::worker
