#include "proxy/broker/reload.h"

#include "proxy/broker/resource_limits.h"
#include "proxy/broker/view.h"
#include "proxy/broker/worker_control.h"
#include "proxy/ipc/stored_record.h"
#include "proxy/os/files.h"

namespace devgate::broker {
namespace {

// The tenant's current sources, without the policies that came with the sandbox's request.
Result<RequestSources> tenants_sources(const ipc::SandboxRecord& record,
                                       const ipc::PolicyHistory& history, const Broker& broker) {
  return broker.sources_for(
      {.sources = {.profiles = history.requested.profiles}, .tenant = record.tenant});
}

struct Update {
  ipc::RevisionSpec spec;
  std::unique_ptr<const policy::Catalog> trusted;  // compiled from the trusted sources
  compiler::PolicySummary summary;
};

// A worker may be unable to read a later release's files. So a sandbox keeps the shipped files that
// it started with, and the operator's changes go over those.
void restore_shipped(const std::vector<Source>& first, std::vector<Source>& files) {
  const auto in_first = [&](const Source& file) {
    return std::ranges::find_if(
        first, [&](const Source& old) { return old.shipped && old.name == file.name; });
  };
  std::erase_if(files,
                [&](const Source& file) { return file.shipped && in_first(file) == first.end(); });
  for (Source& file : files) {
    if (file.shipped) file = *in_first(file);
  }
}

Result<Update> update_to(RequestSources sources, bool within_first,
                         const ipc::PolicyHistory& history,
                         const std::vector<std::string>& profiles) {
  for (policy::Sources* each : {&sources.whole, &sources.trusted}) {
    restore_shipped(history.first.profiles, each->profiles);
    restore_shipped(history.first.policies, each->policies);
  }
  Update update{{sources.whole, "", within_first},
                TRY(policy::Catalog::load(sources.trusted, profiles))};
  const policy::CanonicalPolicy target = policy::canonicalize(*update.trusted);
  for (const std::string& profile : profiles) {
    const std::string key = profile + ".profile";
    if (!target.contains(key) || !history.in_force.contains(key) ||
        target.at(key) != history.in_force.at(key)) {
      return fail("its profile " + profile + " has changed, so the sandbox keeps its old policy");
    }
  }
  return update;
}

Result<compiler::PolicySummary> summarize_update(const Update& update,
                                                 const ipc::SandboxRecord& record,
                                                 const ipc::PolicyHistory& history) {
  const compiler::ReloadedSandbox sandbox{record.id, ipc::profiles_of(record.devices),
                                          history.in_force, update.spec.within_first};
  // Even root's policies go to the jailed compiler, since the history does not say whose they are.
  if (!history.requested.policies.empty())
    return compiler::summarize_reload(history.first, update.spec.sources, sandbox);
  return compiler::summarize_reload(*TRY(policy::Catalog::load(history.first, sandbox.profiles)),
                                    *update.trusted, sandbox);
}

// The sandbox's own policies may no longer narrow its tenant's, or no longer compile within the
// limits, or its user may have lost that tenant. The sandbox then gets the tenant's current policy,
// but no more than it started with.
Result<Update> plan_update(const ipc::SandboxRecord& record, const ipc::PolicyHistory& history,
                           const Broker& broker, SandboxChange& change) {
  const std::vector<std::string> profiles = ipc::profiles_of(record.devices);
  const auto sources = broker.sources_for({.sources = history.requested,
                                           .tenant = record.tenant,
                                           .container = record.container,
                                           .peer_uid = record.caller});
  if (sources) {
    Update update = TRY(update_to(*sources, false, history, profiles));
    auto summary = summarize_update(update, record, history);
    if (summary) {
      update.summary = std::move(*summary);
      return update;
    }
    change.problem =
        "only the changes that narrow its policy apply, because " + summary.error().message;
  } else {
    change.problem =
        "only the changes that narrow its policy apply, because " + sources.error().message;
  }
  Update update =
      TRY(update_to(TRY(tenants_sources(record, history, broker)), true, history, profiles));
  // A policy that defeats the compiler must not shield its sandbox from a reload.
  policy::CanonicalPolicy digested = policy::canonicalize(*update.trusted);
  digested["within, unreported"] = record.id;
  update.summary =
      summarize_update(update, record, history)
          .value_or(compiler::PolicySummary{history.in_force, policy::digest_of(digested)});
  return update;
}

Result<ipc::PolicyHistory> load_history(const ipc::SandboxDir& dir) {
  const std::string path = dir.policy_history();
  auto history = explain(os::open_file(path, O_RDONLY | O_NONBLOCK), "opening it")
                     .and_then([](const os::UniqueFd& file) {
                       return explain(os::read_all(file.get()), "reading it");
                     })
                     .and_then(&ipc::decode_policy_history);
  if (history) return history;
  return fail(path + " is damaged (" + history.error().message +
              "), so the sandbox keeps its old policy");
}

Result<> tell_worker(const ipc::SandboxDir& dir, const ipc::RevisionSpec& spec) {
  const os::UniqueFd memfd = TRY(explain(os::memfd_holding(encode(spec)), "memfd"));
  const int error = TRY(call_worker(dir.worker_socket(), ipc::WorkerCommand::kRevise, memfd.get()));
  if (error != 0)
    return fail(
        "its worker is of a release that cannot read the new policies, so the sandbox keeps its "
        "old policy");
  return {};
}

Result<> bring_up_to_date(const SandboxState& sandbox, const Broker& broker, bool dry_run,
                          SandboxChange& change) {
  ipc::SandboxRecord record = TRY(ipc::read_record(sandbox.dir));
  ipc::PolicyHistory history = TRY(load_history(sandbox.dir));
  auto [next, trusted, summary] = TRY(plan_update(record, history, broker, change));
  change.unreachable = std::move(summary.unreachable);
  history.in_force = std::move(summary.in_force);
  // This runs even with nothing to apply, since an earlier reload may have been cut short.
  if (!dry_run) {
    record.policy_digest = next.digest = summary.digest;
    TRY(raise_limits(record, *trusted));
    TRY(tell_worker(sandbox.dir, next));
    TRY(ipc::store_record(sandbox.dir, record));
    TRY(explain(
        os::replace_file(sandbox.dir.policy_history(), encode(history), os::Durability::kInMemory),
        "writing its policies"));
    if (!summary.text.empty()) TRY(show_policies(sandbox.dir, summary.text, summary.json));
  }
  change.applied = std::move(summary.applied);
  return {};
}

}  // namespace

SandboxChange revise(const SandboxState& sandbox, const Broker& broker, bool dry_run) {
  SandboxChange change{sandbox.record.id, sandbox.record.tenant};
  const Result<> done = bring_up_to_date(sandbox, broker, dry_run, change);
  if (!done) change.problem = done.error().message;
  return change;
}

}  // namespace devgate::broker
