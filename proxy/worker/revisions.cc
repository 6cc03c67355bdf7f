#include "proxy/worker/revisions.h"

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

SysResult<> serve_one(Gate& gate, int listener) {
  const UniqueFd broker = TRY(accept_from(listener));
  RevisionMessage message;
  const Received received = TRY(receive_message(broker.get(), message));
  message.error = revise(gate, received.descriptor) ? 0 : EINVAL;
  return send_message(broker.get(), message);
}

}  // namespace

void serve_revisions(Gate& gate, int listener) {
  for (;;) {
    // Accepting fails while the worker is out of descriptors.
    if (!serve_one(gate, listener)) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace devgate::worker
