// The OCI hooks that this program serves, for the wrapper's specs and for CDI's.
#include <linux/magic.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/statfs.h>

#include "proxy/launch/container.h"
#include "proxy/os/privileges.h"
#include "tools/runtime/commands.h"
#include "tools/runtime/guarded_bundle.h"
#include "tools/runtime/hook_args.h"
#include "tools/runtime/lease.h"
#include "tools/runtime/refusals.h"
#include "tools/runtime/request.h"

namespace devgate::runtime {
namespace {

namespace fs = std::filesystem;

// A CDI spec is the same for every container, so it mounts an empty tmpfs, which this covers with
// the sockets. The container has its mounts by now, but still the host's root, and has run no code.
SysResult<> show_sockets(const ipc::SandboxDir& dir, pid_t init, const fs::path& root) {
  const os::UniqueFd sockets = TRY(os::sys_fd(
      ::open_tree(AT_FDCWD, (dir.view() / "run").c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC)));
  mount_attr attributes{.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV,
                        .propagation = MS_PRIVATE};
  TRY(sys(::mount_setattr(sockets.get(), "", AT_EMPTY_PATH, &attributes, sizeof(attributes))));

  const os::UniqueFd container = TRY(os::open_pidfd(init));
  TRY(sys(::unshare(CLONE_FS)));  // from gRPC's threads
  TRY(sys(::setns(container.get(), CLONE_NEWNS)));
  const os::UniqueFd place =
      TRY(os::open_without_links(root.native() + ipc::kContainerDevDir, O_PATH | O_DIRECTORY, 0));
  struct statfs found{};
  TRY(sys(::fstatfs(place.get(), &found)));
  if (found.f_type != TMPFS_MAGIC) return fail(EXDEV);
  TRY(sys(::move_mount(sockets.get(), "", place.get(), "",
                       MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH)));
  return {};
}

Result<> serve_api_alone(const Bundle& bundle, const Host& host, const ipc::SandboxDir& dir,
                         pid_t init) {
  TRY(launch::watch_container(dir, init));
  TRY(check_container(bundle, TRY(with_lease(host, dir))));
  std::error_code error;
  const fs::path root = fs::canonical(bundle.root(), error);
  if (error) return fail(bundle.root().native() + ": " + error.message());
  return explain(show_sockets(dir, init, root), std::string("mounting ") + ipc::kContainerDevDir);
}

Result<> lease_for_cdi(const Json& state, const Settings& settings) {
  if (!os::is_host_root()) return fail("the runtime is rootless, so it sets no device cgroup");
  const fs::path path = text_of(state, "bundle");
  const Bundle bundle{path, TRY(read_object(path / "config.json"))};
  // A hook does not see the flag that turns cgroups off, but podman then names no cgroup.
  if (text_of(bundle.spec, "linux", "cgroupsPath").empty()) return fail("it has no device cgroup");
  const broker::SandboxRequest request = TRY(request_of(bundle, text_of(state, "id"), settings));
  const Host host = TRY(Host::probe(settings.socket));
  TRY(check_container(bundle, host));
  const ipc::SandboxDir dir = TRY(take_lease(settings.socket, request));
  Result<> served = serve_api_alone(bundle, host, dir, member_or(0, state, "pid"));
  if (!served) end_lease(dir);
  return served;
}

}  // namespace

Result<> run_hook(const Invocation& call) {
  const Json state =
      TRY(parse_object(TRY(explain(os::read_all(STDIN_FILENO), "stdin")), "the state"));
  const Words& operands = call.operands;
  const auto is = [&](const char* verb, size_t count) {
    return operands.size() == count + 1 && operands[0] == verb;
  };
  if (is(kAttach, 1)) return launch::attach_container({operands[1]}, member_or(0, state, "pid"));
  if (is(kRelease, 2)) {
    end_lease({operands[1]});
    remove_guarded_bundle(operands[2]);
    return {};
  }
  if (is(kWant, 1)) return {};
  if (!is(kLease, 0)) return fail("unknown hook");
  return lease_for_cdi(state, TRY(load_settings(call.own))).map_error([&](const Error& reason) {
    return refusal(text_of(state, "id"), reason);
  });
}

}  // namespace devgate::runtime
