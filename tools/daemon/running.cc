#include "tools/daemon/running.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "tools/daemon/log.h"

namespace devgate {
namespace {

Result<std::shared_ptr<const Broker>> checked_broker(BrokerOptions options) {
  auto broker = std::make_shared<const Broker>(TRY(Broker::make(std::move(options))));
  TRY(broker->check());
  return broker;
}

Result<std::string> digest_of_all(const Sources& sources) {
  return digest_of(outline_of(*TRY(Catalog::load(sources))));
}

void log_change(const SandboxChange& change) {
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

Result<std::unique_ptr<Running>> Running::start(DaemonOptions options) {
  DaemonConfig config = TRY(load_config(options));
  std::unique_ptr<Running> running(new Running(std::move(options), std::move(config)));
  running->broker_ = TRY(checked_broker(running->config_.broker));
  running->policy_digest_ = TRY(digest_of_all(running->config_.broker.sources));
  return running;
}

std::shared_ptr<const Broker> Running::broker() const {
  const std::scoped_lock lock(mutex_);
  return broker_;
}

std::string Running::policy_digest() const {
  const std::scoped_lock lock(mutex_);
  return policy_digest_;
}

// A lease can wait for minutes, and a reload in that time misses its sandbox. That is made again.
Result<SandboxState> Running::create(const SandboxRequest& request,
                                     const Cancelled& cancelled) const {
  for (;;) {
    const auto maker = broker();
    SandboxState sandbox = TRY(maker->create(request, cancelled));
    if (broker() == maker) {
      if (created_) created_(sandbox);
      return sandbox;
    }
    TRY(maker->destroy(sandbox.record.id, cancelled));
  }
}

Result<Reloaded> Running::reload(bool dry_run) {
  const std::scoped_lock one_at_a_time(reloading_);
  Result<Reloaded> report = take_new_config(dry_run);
  if (dry_run) return report;
  const EventLog events = broker()->events();
  events.add({.kind = "reload",
              .failed = !report,
              .user = ::geteuid(),
              .policy = policy_digest(),
              .detail = report ? "" : report.error().message});
  for (const SandboxChange& change : report.value_or(Reloaded{}).sandboxes) {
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

Result<Reloaded> Running::take_new_config(bool dry_run) {
  const DaemonConfig config = TRY(load_config(options_));
  if (config.socket != config_.socket || config.broker.state_dir != config_.broker.state_dir ||
      config.metrics != config_.metrics) {
    return fail("a reload cannot change socket, state_dir or [metrics]; restart devgated");
  }
  const auto broker = TRY(checked_broker(config.broker));
  Reloaded report{TRY(digest_of_all(config.broker.sources))};
  if (!dry_run) {
    const std::scoped_lock lock(mutex_);
    broker_ = broker;
    policy_digest_ = report.policy_digest;
  }
  if (!dry_run && reloaded_) reloaded_();
  const LogFields digest("POLICY_DIGEST", report.policy_digest);
  if (!dry_run) spdlog::info("reloaded: the policy is {}", report.policy_digest);
  const auto live = broker->survey_for({});
  if (!live)
    report.sandboxes.push_back(
        {.id = "(unknown)", .tenant = "(unknown)", .problem = live.error().message});
  for (const SandboxState& sandbox : live.value_or(std::vector<SandboxState>())) {
    SandboxChange change = revise(sandbox, *broker, dry_run);
    if (!dry_run) log_change(change);
    if (!change.empty()) report.sandboxes.push_back(std::move(change));
  }
  return report;
}

}  // namespace devgate
