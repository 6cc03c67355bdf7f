#include "proxy/launch/container.h"

#include "proxy/escort/protocol.h"
#include "proxy/os/socket.h"

namespace devgate {
namespace {

std::string why_refused(Errno error) {
  switch (error.value) {
    case EBUSY:
      return "the sandbox has a container already";
    case EINVAL:
      return "the sandbox was not made for a container";
    case ECHILD:
      return "the container needs a pid namespace of its own";
    default:
      return describe(error);
  }
}

Result<UniqueFd> tell_escort(const SandboxFolder& folder, escort::Control::Kind kind, pid_t init) {
  UniqueFd escort = TRY(connect_to_escort(folder));
  TRY(explain(send_message(escort.get(), escort::Control{kind, {}, init}),
              "connecting to the sandbox's supervisor"));
  escort::Answer answer;
  TRY(explain(receive_message(escort.get(), answer), "connecting to the sandbox's supervisor"));
  if (answer.error == 0) return escort;
  return fail("the supervisor cannot attach to the sandbox: " +
              why_refused(Errno{static_cast<int>(answer.error)}));
}

}  // namespace

Result<> attach_container(const SandboxFolder& folder, pid_t init) {
  TRY(tell_escort(folder, escort::Control::Kind::kAttachContainer, init));
  return {};
}

Result<UniqueFd> watch_container(const SandboxFolder& folder, pid_t init) {
  return tell_escort(folder, escort::Control::Kind::kWatchContainer, init);
}

}  // namespace devgate
