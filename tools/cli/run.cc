#include "tools/cli/run.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <pwd.h>

#include <charconv>

#include "proxy/broker/source_files.h"
#include "proxy/launch/launch.h"
#include "proxy/os/privileges.h"
#include "tools/cli/admin_client.h"
#include "tools/daemon_socket.h"

namespace devgate {
namespace {

namespace fs = std::filesystem;

Result<User> look_up_user(const std::string& name) {
  uid_t uid = 0;
  const std::string_view digits = name;
  const auto [rest, error] = std::from_chars(digits.begin(), digits.end(), uid);
  const bool numeric = error == std::errc{} && rest == digits.end();
  const passwd* entry = numeric ? ::getpwuid(uid) : ::getpwnam(name.c_str());
  if (entry != nullptr) return User{entry->pw_uid, entry->pw_gid};
  if (numeric) return User{uid, uid};
  return fail(fmt::format("--user {}: no such user", name));
}

Result<std::optional<User>> choose_user(const std::string& name) {
  constexpr User kNobody{65534, 65534};
  const bool root = ::geteuid() == 0;
  if (name.empty()) return root ? std::optional(kNobody) : std::nullopt;
  const User user = TRY(look_up_user(name));
  if (!root && user.uid == ::geteuid()) return std::nullopt;
  if (!root) return fail("--user: only root can run as another user");
  if (user.uid == 0 || user.gid == 0) return fail("--user: root could open the devices itself");
  if (user.uid >= kFirstPrivateUid) {
    return fail(fmt::format("--user: ids from {} up are kept for workers", kFirstPrivateUid));
  }
  return user;
}

Result<std::vector<std::string>> real_paths(const std::vector<std::string>& paths) {
  std::vector<std::string> real;
  for (const std::string& path : paths) {
    std::error_code error;
    real.push_back(fs::canonical(path, error));
    if (error) return fail(path + ": " + error.message());
  }
  return real;
}

Result<SandboxRequest> make_request(const RunOptions& options) {
  SandboxRequest request;
  for (const std::string& spec : options.devices) {
    const bool is_path = spec.find('/') != std::string::npos;
    request.devices.push_back(is_path ? TRY(real_paths({spec}))[0] : spec);
  }
  if (!options.profiles.empty()) TRY(add_folder(options.profiles, request.sources));
  if (!options.policy.empty()) request.sources.policies.push_back(TRY(read_source(options.policy)));
  if (!options.audit.empty()) {
    std::error_code error;
    request.audit_log = fs::absolute(options.audit, error);
    if (error) return fail(options.audit + ": " + error.message());
  }
  return request;
}

Result<MadeSandbox> create_through_daemon(const std::string& socket,
                                          const SandboxRequest& request) {
  void* module =
      ::dlopen(TRY(find_program("libdevgate-admin.so")).c_str(), RTLD_NOW | RTLD_NODELETE);
  const void* symbol = module == nullptr ? nullptr : ::dlsym(module, "kCreateThroughDaemon");
  if (symbol == nullptr) return fail(::dlerror());
  return (*static_cast<const CreateThroughDaemon*>(symbol))(socket, request);
}

Result<int> run_in(const MadeSandbox& sandbox, const LaunchOptions& options) {
  Finished finished = launch(sandbox.folder, options);
  const Counters& counters = finished.counters;
  if (counters.denials > 0) {
    fmt::print(stderr, "devgate: refused {} of {} device requests; {} says why\n", counters.denials,
               counters.calls, sandbox.audit_log);
  }
  if (counters.unrecorded > 0) {
    fmt::print(stderr, "devgate: {} requests could not be written to {}\n", counters.unrecorded,
               sandbox.audit_log);
  }
  return std::move(finished.exit_code);
}

}  // namespace

Result<int> run(const RunOptions& options) {
  LaunchOptions launch_options;
  launch_options.command = options.command;
  launch_options.user = TRY(choose_user(options.user));
  launch_options.readable = TRY(real_paths(options.readable));
  launch_options.writable = TRY(real_paths(options.writable));
  launch_options.network = options.network;
  launch_options.preload = !options.no_preload;
  const SandboxRequest request = TRY(make_request(options));

  if (const std::string socket = daemon_socket(); status_at(AT_FDCWD, socket)) {
    // gRPC's threads must not be the ones to take the signals that are passed on.
    const auto made = with_signals_blocked([&] { return create_through_daemon(socket, request); });
    return run_in(TRY(made), launch_options);
  }
  const Broker broker = TRY(Broker::make(TRY(default_broker_options())));
  const SandboxState sandbox = TRY(broker.create(request));
  Result<int> exit_code = run_in({sandbox.folder, sandbox.record.audit_log}, launch_options);
  broker.survey();
  return exit_code;
}

}  // namespace devgate
