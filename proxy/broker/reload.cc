#include "proxy/broker/reload.h"

#include <fmt/format.h>

#include "proxy/broker/limits.h"
#include "proxy/broker/orders.h"
#include "proxy/broker/stored_record.h"
#include "proxy/os/files.h"

namespace devgate {
namespace {

// The tenant's current sources, without the policies that came with the sandbox's request.
Result<RequestSources> tenants_sources(const SandboxRecord& record, const PolicyHistory& history,
                                       const Broker& broker) {
  return broker.sources_for(
      {.sources = {.profiles = history.requested.profiles}, .tenant = record.tenant});
}

struct Update {
  RevisionSpec spec;
  std::unique_ptr<const Catalog> trusted;  // compiled from the trusted sources
  PolicyReport report;
};

Result<Update> update_to(const RequestSources& sources, bool within_first,
                         const PolicyHistory& history, const std::vector<std::string>& profiles) {
  Update update{{sources.whole, "", within_first}, TRY(Catalog::load(sources.trusted, profiles))};
  const Outline target = outline_of(*update.trusted);
  for (const std::string& profile : profiles) {
    const std::string key = profile + ".profile";
    if (!target.contains(key) || !history.in_force.contains(key) ||
        target.at(key) != history.in_force.at(key)) {
      return fail("its profile " + profile + " has changed, so the sandbox keeps its old policy");
    }
  }
  return update;
}

Result<PolicyReport> report_on(const Update& update, const SandboxRecord& record,
                               const PolicyHistory& history) {
  const ReloadedSandbox sandbox{record.id, profiles_of(record.devices), history.in_force,
                                update.spec.within_first};
  // Even root's policies go to the jailed compiler, since the history does not say whose they are.
  if (!history.requested.policies.empty())
    return compiler::report_reload(history.first, update.spec.sources, sandbox);
  return report_reload(*TRY(Catalog::load(history.first, sandbox.profiles)), *update.trusted,
                       sandbox);
}

// The sandbox's own policies may no longer narrow its tenant's, or no longer compile within the
// limits, or its user may have lost that tenant. The sandbox then gets the tenant's current policy,
// but no more than it started with.
Result<Update> what_it_gets(const SandboxRecord& record, const PolicyHistory& history,
                            const Broker& broker, SandboxChange& change) {
  const std::vector<std::string> profiles = profiles_of(record.devices);
  const auto sources = broker.sources_for({.sources = history.requested,
                                           .tenant = record.tenant,
                                           .container = record.container,
                                           .caller = record.caller});
  if (sources) {
    Update update = TRY(update_to(*sources, false, history, profiles));
    auto report = report_on(update, record, history);
    if (report) {
      update.report = std::move(*report);
      return update;
    }
    change.problem =
        "only the changes that narrow its policy apply, because " + report.error().message;
  } else {
    change.problem =
        "only the changes that narrow its policy apply, because " + sources.error().message;
  }
  Update update =
      TRY(update_to(TRY(tenants_sources(record, history, broker)), true, history, profiles));
  // A policy that defeats the compiler must not shield its sandbox from a reload.
  Outline digested = outline_of(*update.trusted);
  digested["within, unreported"] = record.id;
  update.report = report_on(update, record, history)
                      .value_or(PolicyReport{history.in_force, digest_of(digested)});
  return update;
}

Result<PolicyHistory> load_history(const SandboxFolder& folder) {
  const std::string path = folder.policy_history();
  auto history = explain(open_file(path, O_RDONLY | O_NONBLOCK), "opening it")
                     .and_then([](const UniqueFd& file) {
                       return explain(read_all(file.get()), "reading it");
                     })
                     .and_then(&decode_policy_history);
  if (history) return history;
  return fail(path + " is damaged (" + history.error().message +
              "), so the sandbox keeps its old policy");
}

Result<> tell_worker(const SandboxFolder& folder, const RevisionSpec& spec) {
  const UniqueFd memfd = TRY(explain(memfd_holding(encode(spec)), "memfd"));
  const int error = TRY(give_order(folder.order_socket(), Order::kRevise, memfd.get()));
  if (error != 0)
    return fail(
        "its worker is of a release that cannot read the new policies, so the sandbox keeps its "
        "old policy");
  return {};
}

Result<> bring_up_to_date(const SandboxState& sandbox, const Broker& broker, bool dry_run,
                          SandboxChange& change) {
  SandboxRecord record = TRY(read_record(sandbox.folder));
  PolicyHistory history = TRY(load_history(sandbox.folder));
  auto [next, trusted, report] = TRY(what_it_gets(record, history, broker, change));
  change.unreachable = std::move(report.unreachable);
  history.in_force = std::move(report.in_force);
  // This runs even with nothing to apply, since an earlier reload may have been cut short.
  if (!dry_run) {
    record.policy_digest = next.digest = report.digest;
    TRY(raise_limits(record, *trusted));
    TRY(tell_worker(sandbox.folder, next));
    TRY(store_record(sandbox.folder, record));
    TRY(explain(
        replace_file(sandbox.folder.policy_history(), encode(history), Durability::kInMemory),
        "writing its policies"));
    if (!report.text.empty()) TRY(show_policies(sandbox.folder, report.text, report.json));
  }
  change.applied = std::move(report.applied);
  return {};
}

}  // namespace

SandboxChange revise(const SandboxState& sandbox, const Broker& broker, bool dry_run) {
  SandboxChange change{sandbox.record.id, sandbox.record.tenant};
  const Result<> done = bring_up_to_date(sandbox, broker, dry_run, change);
  if (!done) change.problem = done.error().message;
  return change;
}

}  // namespace devgate
