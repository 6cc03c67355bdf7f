#include "proxy/worker/orders.h"

#include <thread>

#include "proxy/os/files.h"
#include "proxy/os/socket.h"
#include "proxy/worker/spec.h"

namespace devgate::worker {
namespace {

Result<> revise(Gate& gate, const UniqueFd& memfd) {
  const RevisionSpec spec =
      TRY(explain(read_all(memfd.get()), "reading").and_then(&decode_revision_spec));
  if (spec.digest == gate.policy_digest()) return {};
  std::vector<std::string> profiles;
  for (const auto& device : gate.devices()) profiles.push_back(device->policy().profile.name);
  return gate.revise(*TRY(Catalog::load(spec.sources, profiles)), spec.digest, spec.within_first);
}

template <class Obey>
SysResult<> serve_one(int listener, const Obey& obey) {
  const UniqueFd connection = TRY(accept_from(listener));
  Order order{};
  Received received = TRY(receive_message(connection.get(), order));
  const SysResult<> done = obey(order, std::move(received.descriptor));
  return send_message(connection.get(), OrderAnswer{done ? 0 : done.error().value});
}

}  // namespace

void serve_orders(Gate& gate, AuditLog& audit, trace::Recorder& recorder, int listener) {
  const auto obey = [&](Order order, UniqueFd descriptor) -> SysResult<> {
    if (!descriptor) return fail(EBADF);
    if (order == Order::kTrace) return recorder.add_reader(std::move(descriptor));
    if (order == Order::kMoveLog) {
      audit.move_to(std::move(descriptor));
    } else if (order != Order::kRevise || !revise(gate, descriptor)) {
      return fail(EINVAL);
    }
    return {};
  };
  for (;;) {
    // Accepting fails while the worker is out of descriptors.
    if (!serve_one(listener, obey)) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

void serve_callers_trace(trace::Recorder& recorder, UniqueFd listener, bool driver_is_shared) {
  std::ignore = serve_one(listener.get(), [&](Order order, UniqueFd socket) -> SysResult<> {
    if (order != Order::kTrace || recorder.has_seen_a_request()) return fail(EPERM);
    // A trace holds the driver's raw replies, before a guard removes what they say about other
    // tenants.
    if (driver_is_shared) return fail(EACCES);
    return recorder.add_reader(std::move(socket));
  });
}

}  // namespace devgate::worker
