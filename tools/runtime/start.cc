// Guards the runtime's create, run and restore commands.
#include "proxy/os/privileges.h"
#include "tools/runtime/commands.h"
#include "tools/runtime/guarded_bundle.h"
#include "tools/runtime/lease.h"
#include "tools/runtime/pod.h"
#include "tools/runtime/refusals.h"
#include "tools/runtime/request.h"
#include "tools/runtime/seccomp_profile.h"

namespace devgate::runtime {
namespace {

namespace fs = std::filesystem;

Result<> check_invocation(const Invocation& call) {
  if (call.command == "restore") return fail("a device's state cannot be restored");
  if (!os::is_host_root() || call.global.is_on("rootless")) {
    return fail("the runtime is rootless, so it sets no device cgroup");
  }
  if (call.global.last("cgroup-manager") == "disabled") {
    return fail("cgroups are disabled, so it has no device cgroup");
  }
  if (call.options.is_on("no-pivot")) return fail("with --no-pivot it could reach the host's root");
  return check_all_known(call.options);
}

// This runs once the runtime has exited. A lease that stays follows the container's first process.
void end_unless_left_running(const Invocation& call, const RealRuntime& real,
                             const ipc::SandboxDir& dir, const fs::path& guarded) {
  const auto state = real.state_of(call.operands[0], call.global);
  const bool exists = state && fs::path(state->bundle).filename() == guarded.filename();
  const bool detached = call.command == "create" || call.options.is_on("detach");
  if (!exists || state->stopped || !detached) end_lease(dir);
  if (!exists) remove_guarded_bundle(guarded);
}

Result<Words> guard(Invocation call, const Bundle& bundle, const Settings& settings,
                    const RealRuntime& real) {
  // Every check that needs no lease comes first, since each lease costs a hand-over.
  TRY(real.check_can_be_guarded());
  TRY(check_invocation(call));
  const broker::SandboxRequest request = TRY(request_of(bundle, call.operands[0], settings));
  Host host = TRY(Host::probe(settings.socket));
  host.keep(bundle.dir, "its own bundle", false);
  TRY(check_container(bundle, host));
  TRY(with_our_denials(member(bundle.spec, "linux", "seccomp")));

  const ipc::SandboxDir dir =
      TRY(take_watched_lease(settings.socket, request, [&](const ipc::SandboxDir& leased) {
        end_unless_left_running(call, real, leased, guarded_bundle(bundle.dir, leased));
      }));
  const Result<> written =
      with_lease(host, dir)
          .and_then([&](const Host& known) { return check_container(bundle, known); })
          .and_then([&] { return write_guarded_bundle(bundle, dir); });
  if (!written) end_lease(dir);
  TRY(written);

  call.options.erase("config");
  call.options.replace("bundle", guarded_bundle(bundle.dir, dir));
  if (const auto socket = call.options.last("console-socket");
      socket && !socket->starts_with('/')) {
    call.options.replace("console-socket", bundle.dir / *socket);
  }
  return call.words();
}

}  // namespace

Result<Words> prepare_start(Invocation call, const Settings& settings, const RealRuntime& real) {
  // If the command will fail anyway, it is passed on, so that the real runtime says why.
  std::error_code error;
  const fs::path dir =
      fs::canonical(fs::path(".") / call.options.last("bundle").value_or(""), error);
  if (error || call.operands.empty()) return call.untouched;
  const auto config = call.options.last("config");
  const std::string path = config ? fs::path(*config) : dir / "config.json";
  const auto text = os::read_file(AT_FDCWD, path);
  if (!text) return call.untouched;

  Result<Json> spec = parse_object(*text, path);
  // runc accepts some files that are not valid JSON.
  if (!spec && settings.devices.empty() && text->find("devgate") == std::string::npos) {
    return call.untouched;
  }
  const Bundle bundle{dir, TRY(std::move(spec))};
  const auto refused = [container = call.operands[0]](const Error& reason) {
    return refusal(container, reason);
  };
  if (asks_for_devices(bundle.spec, settings))
    return guard(std::move(call), bundle, settings, real).map_error(refused);
  if (is_in_pod(bundle.spec))
    TRY(check_joins_no_guarded_container(bundle.spec, real, call.global).map_error(refused));
  return call.untouched;
}

}  // namespace devgate::runtime
