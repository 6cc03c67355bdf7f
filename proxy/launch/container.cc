#include "proxy/launch/container.h"

#include "proxy/ipc/supervisor_protocol.h"
#include "proxy/os/socket.h"

namespace devgate::launch {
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

Result<os::UniqueFd> tell_supervisor(const ipc::SandboxDir& dir, supervisor::Control::Kind kind,
                                     pid_t init) {
  os::UniqueFd supervisor = TRY(ipc::connect_to_supervisor(dir));
  TRY(explain(os::send_message(supervisor.get(), supervisor::Control{kind, {}, init}),
              "connecting to the sandbox's supervisor"));
  ipc::ReplyMessage answer;
  TRY(explain(os::receive_message(supervisor.get(), answer),
              "connecting to the sandbox's supervisor"));
  if (answer.error == 0) return supervisor;
  return fail("the supervisor cannot attach to the sandbox: " +
              why_refused(Errno{static_cast<int>(answer.error)}));
}

}  // namespace

Result<> attach_container(const ipc::SandboxDir& dir, pid_t init) {
  TRY(tell_supervisor(dir, supervisor::Control::Kind::kAttachContainer, init));
  return {};
}

Result<os::UniqueFd> watch_container(const ipc::SandboxDir& dir, pid_t init) {
  return tell_supervisor(dir, supervisor::Control::Kind::kWatchContainer, init);
}

}  // namespace devgate::launch
