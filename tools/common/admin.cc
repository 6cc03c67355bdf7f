#include "tools/common/admin.h"

#include "tools/common/admin_module.h"
#include "tools/common/daemon_socket.h"

namespace devgate::common {
namespace {

class LocalBroker final : public Admin {
 public:
  explicit LocalBroker(broker::Broker broker) : broker_(std::move(broker)) {}

  Result<broker::SandboxState> create(const broker::SandboxRequest& request) override {
    return broker_.create(request);
  }

  Lines finish(const broker::SandboxState& sandbox,
               const broker::SandboxRequest& request) override {
    broker_.list_and_gc();
    return broker_.reconcile(sandbox.record, request.sources);
  }

  Result<std::vector<broker::SandboxState>> sandboxes() override {
    return broker_.list_and_gc_for({});
  }

  Result<Lines> revoke(const std::string& sandbox) override {
    auto problems = TRY(broker_.destroy(sandbox));
    if (!problems)
      return fail(sandbox + ": no sandbox has this id; `devgate status` lists the ids");
    return std::move(*problems);
  }

  Result<std::vector<lease::DeviceStatus>> devices() override { return broker_.devices(); }

  Result<Lines> reset(const std::string& spec, bool new_tenant) override {
    return broker_.reset(spec, new_tenant);
  }

  Result<lease::DrainProgress> drain(const std::string& spec, bool only_watch) override {
    return broker_.drain(spec, only_watch);
  }

  Result<bool> resume(const std::string& spec) override { return broker_.resume(spec); }

  Result<Lines> quarantine(const std::string& spec, const std::string& reason) override {
    return broker_.quarantine(spec, reason);
  }

  Result<broker::ReloadResult> reload(bool /*dry_run*/) override {
    return fail(
        "there is no daemon to reload; without one, each `devgate run` reads the policies anew");
  }

  Result<std::string> audit_dir() override { return broker_.events().dir; }

 private:
  broker::Broker broker_;
};

}  // namespace

Result<std::unique_ptr<Admin>> find_admin(bool no_daemon) {
  const DaemonAddress daemon = no_daemon ? DaemonAddress() : locate_daemon();
  if (daemon.evidence.empty())
    return std::make_unique<LocalBroker>(
        TRY(broker::Broker::make(TRY(broker::default_broker_options()))));
  // gRPC's threads must not be the ones to take the signals that `run` passes on.
  auto admin = os::with_signals_blocked([&] { return connect_to_daemon(daemon.socket); });
  if (admin) return admin;
  const char* remedy = ::geteuid() == 0
                           ? "start devgated"
                           : "ask an operator to check that devgated runs and maps you to a tenant";
  return fail(admin.error().message + " (" + daemon.evidence + "); " + remedy +
              ", or pass --no-daemon to work without it and its policies");
}

Result<std::string> resolve_spec(const std::string& spec) {
  if (spec.find('/') == std::string::npos) return spec;
  std::error_code error;
  std::string path = std::filesystem::canonical(spec, error);
  if (error) return fail(spec + ": " + error.message());
  return path;
}

}  // namespace devgate::common
