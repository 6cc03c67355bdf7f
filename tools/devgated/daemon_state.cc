#include "tools/devgated/daemon_state.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "tools/devgated/log.h"

namespace devgate::daemon {
namespace {

Result<std::shared_ptr<const broker::Broker>> checked_broker(broker::BrokerOptions options) {
  auto broker =
      std::make_shared<const broker::Broker>(TRY(broker::Broker::make(std::move(options))));
  TRY(broker->check());
  return broker;
}

Result<std::string> digest_of_all(const policy::Sources& sources) {
  return policy::digest_of(policy::canonicalize(*TRY(policy::Catalog::load(sources))));
}

void log_change(const broker::SandboxChange& change) {
  const LogFields sandbox("SANDBOX", change.id);
  const LogFields tenant("TENANT", change.tenant);
  if (!change.applied.empty())
    spdlog::info("sandbox {}: applied {}", change.id, fmt::join(change.applied, ", "));
  if (!change.unreachable.empty())
    spdlog::warn("sandbox {}: not applied, since they hold for new sandboxes only: {}", change.id,
                 fmt::join(change.unreachable, ", "));
  if (!change.problem.empty()) spdlog::warn("sandbox {}: {}", change.id, change.problem);
}

}  // namespace

Result<std::unique_ptr<DaemonState>> DaemonState::start(DaemonOptions options) {
  DaemonConfig config = TRY(load_config(options));
  std::unique_ptr<DaemonState> daemon_state(new DaemonState(std::move(options), std::move(config)));
  daemon_state->broker_ = TRY(checked_broker(daemon_state->config_.broker));
  daemon_state->policy_digest_ = TRY(digest_of_all(daemon_state->config_.broker.sources));
  return daemon_state;
}

std::shared_ptr<const broker::Broker> DaemonState::broker() const {
  const std::scoped_lock lock(mutex_);
  return broker_;
}

std::string DaemonState::policy_digest() const {
  const std::scoped_lock lock(mutex_);
  return policy_digest_;
}

// A lease can wait for minutes, and a reload in that time misses its sandbox. That is made again.
Result<broker::SandboxState> DaemonState::create(const broker::SandboxRequest& request,
                                                 const os::Cancelled& cancelled) const {
  for (;;) {
    const auto maker = broker();
    broker::SandboxState sandbox = TRY(maker->create(request, cancelled));
    if (broker() == maker) {
      if (created_) created_(sandbox);
      return sandbox;
    }
    TRY(maker->destroy(sandbox.record.id, cancelled));
  }
}

Result<broker::ReloadResult> DaemonState::reload(bool dry_run) {
  const std::scoped_lock one_at_a_time(reloading_);
  Result<broker::ReloadResult> report = take_new_config(dry_run);
  if (dry_run) return report;
  const events::EventLog events = broker()->events();
  events.add({.kind = "reload",
              .failed = !report,
              .user = ::geteuid(),
              .policy = policy_digest(),
              .detail = report ? "" : report.error().message});
  for (const broker::SandboxChange& change : report.value_or(broker::ReloadResult{}).sandboxes) {
    if (change.applied.empty() && change.problem.empty()) continue;
    events.add({.kind = "reload",
                .failed = !change.problem.empty(),
                .user = ::geteuid(),
                .sandbox = change.id,
                .tenant = change.tenant,
                .detail = !change.problem.empty()
                              ? change.problem
                              : fmt::format("it took {}", fmt::join(change.applied, ", "))});
  }
  return report;
}

Result<broker::ReloadResult> DaemonState::take_new_config(bool dry_run) {
  const DaemonConfig config = TRY(load_config(options_));
  if (config.socket != config_.socket || config.broker.state_dir != config_.broker.state_dir ||
      config.metrics != config_.metrics) {
    return fail("a reload cannot change socket, state_dir or [metrics]; restart devgated");
  }
  const auto broker = TRY(checked_broker(config.broker));
  broker::ReloadResult report{TRY(digest_of_all(config.broker.sources))};
  if (!dry_run) {
    const std::scoped_lock lock(mutex_);
    broker_ = broker;
    policy_digest_ = report.policy_digest;
  }
  if (!dry_run && reloaded_) reloaded_();
  const LogFields digest("POLICY_DIGEST", report.policy_digest);
  if (!dry_run) spdlog::info("reloaded: the policy is {}", report.policy_digest);
  const auto live = broker->list_and_gc_for({});
  if (!live)
    report.sandboxes.push_back(
        {.id = "(unknown)", .tenant = "(unknown)", .problem = live.error().message});
  for (const broker::SandboxState& sandbox : live.value_or(std::vector<broker::SandboxState>())) {
    broker::SandboxChange change = broker::revise(sandbox, *broker, dry_run);
    if (!dry_run) log_change(change);
    if (!change.empty()) report.sandboxes.push_back(std::move(change));
  }
  return report;
}

}  // namespace devgate::daemon
