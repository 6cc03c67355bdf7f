#include "tools/policy/running.h"

#include <fmt/core.h>

#include "proxy/broker/orders.h"
#include "proxy/os/socket.h"
#include "tools/cli/admin.h"
#include "tools/daemon_socket.h"

namespace devgate {
namespace {

// The runtime sends the sandbox's directory, and holds the container back until we hang up.
Result<UniqueFd> await_container(const std::string& container) {
  const std::string path = awaiting_socket(locate_daemon().socket, container);
  if (path.empty()) return fail(container + ": not a container's id");
  TRY(find_admin(false));  // no container starts while the daemon is away
  ::unlink(path.c_str());
  const UniqueFd listener = TRY(explain(listen_at(path, SOCK_STREAM, 0600), path));
  fmt::print(stderr, "devgate: waiting for that container to start\n");
  const auto runtime = accept_from(listener.get());
  ::unlink(path.c_str());
  if (!runtime) return fail(path + ": " + describe(runtime.error()));
  return ask_for_trace({TRY(explain(read_all(runtime->get()), path))});
}

}  // namespace

Result<SandboxFolder> find_sandbox(const std::string& name, bool no_daemon) {
  std::vector<SandboxFolder> found;
  for (const SandboxState& sandbox : TRY(TRY(find_admin(no_daemon))->sandboxes())) {
    if (sandbox.record.id == name || sandbox.record.container == name) return sandbox.folder;
    if (!name.empty() &&
        (sandbox.record.id.starts_with(name) || sandbox.record.container.starts_with(name)))
      found.push_back(sandbox.folder);
  }
  if (found.size() == 1) return found[0];
  return fail(name + (found.empty()
                          ? ": no running sandbox or container has this id; see `devgate status`"
                          : ": several ids start with this; give more of the id"));
}

Option sandbox_operand() {
  return {"SANDBOX", "SANDBOX", "A sandbox's or a container's id, as `status` shows it", false,
          true};
}

Option wait_option() {
  return {"--wait", "", "Wait for the container with this whole id to start, and miss nothing"};
}

Result<UniqueFd> attach_to(const Arguments& arguments) {
  TRY(at_most_one_of(arguments, {"--wait", "--no-daemon"}));
  const std::string name = arguments.one("SANDBOX");
  if (arguments.has("--wait")) return await_container(name);
  return ask_for_trace(TRY(find_sandbox(name, arguments.has("--no-daemon"))))
      .map_error([&](const Error& error) { return Error{name + ": " + error.message}; });
}

Result<UniqueFd> catch_stop() {
  return explain(catch_signals({SIGINT, SIGTERM, SIGHUP}), "catching signals");
}

}  // namespace devgate
