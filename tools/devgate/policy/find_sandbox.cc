#include "tools/devgate/policy/find_sandbox.h"

#include <fmt/core.h>

#include "proxy/broker/worker_control.h"
#include "proxy/os/socket.h"
#include "tools/common/admin.h"
#include "tools/common/daemon_socket.h"

namespace devgate::cli {
namespace {

// The runtime sends the sandbox's directory, and holds the container back until we hang up.
Result<os::UniqueFd> await_container(const std::string& container) {
  const std::string path = common::awaiting_socket(common::locate_daemon().socket, container);
  if (path.empty()) return fail(container + ": not a container's id");
  TRY(common::find_admin(false));  // no container starts while the daemon is away
  ::unlink(path.c_str());
  const os::UniqueFd listener = TRY(explain(os::listen_at(path, SOCK_STREAM, 0600), path));
  fmt::print(stderr, "devgate: waiting for that container to start\n");
  const auto runtime = os::accept_from(listener.get());
  ::unlink(path.c_str());
  if (!runtime) return fail(path + ": " + describe(runtime.error()));
  return broker::ask_for_trace({TRY(explain(os::read_all(runtime->get()), path))});
}

}  // namespace

Result<ipc::SandboxDir> find_sandbox(const std::string& name, bool no_daemon) {
  std::vector<ipc::SandboxDir> found;
  for (const broker::SandboxState& sandbox : TRY(TRY(common::find_admin(no_daemon))->sandboxes())) {
    if (sandbox.record.id == name || sandbox.record.container == name) return sandbox.dir;
    if (!name.empty() &&
        (sandbox.record.id.starts_with(name) || sandbox.record.container.starts_with(name)))
      found.push_back(sandbox.dir);
  }
  if (found.size() == 1) return found[0];
  return fail(name + (found.empty()
                          ? ": no running sandbox or container has this id; see `devgate status`"
                          : ": several ids start with this; give more of the id"));
}

common::Option sandbox_operand() {
  return {"SANDBOX", "SANDBOX", "A sandbox's or a container's id, as `status` shows it", false,
          true};
}

common::Option wait_option() {
  return {"--wait", "", "Wait for the container with this whole id to start, and miss nothing"};
}

Result<os::UniqueFd> attach_to(const common::Arguments& arguments) {
  TRY(common::at_most_one_of(arguments, {"--wait", "--no-daemon"}));
  const std::string name = arguments.one("SANDBOX");
  if (arguments.has("--wait")) return await_container(name);
  return broker::ask_for_trace(TRY(find_sandbox(name, arguments.has("--no-daemon"))))
      .map_error([&](const Error& error) { return Error{name + ": " + error.message}; });
}

Result<os::UniqueFd> catch_stop() {
  return explain(os::catch_signals({SIGINT, SIGTERM, SIGHUP}), "catching signals");
}

}  // namespace devgate::cli
