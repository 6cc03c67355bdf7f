#include "proxy/broker/reload.h"

#include <fmt/format.h>

#include <set>

#include "proxy/broker/limits.h"
#include "proxy/broker/orders.h"
#include "proxy/broker/stored_record.h"
#include "proxy/gate/revision.h"
#include "proxy/os/files.h"

namespace devgate {
namespace {

std::vector<std::string> differences(const Outline& one, const Outline& other) {
  std::set<std::string> names;
  for (const auto& [these, those] : {std::pair{&one, &other}, std::pair{&other, &one}}) {
    for (const auto& [name, part] : *these) {
      if (!those->contains(name) || those->at(name) != part) names.insert(name);
    }
  }
  return {names.begin(), names.end()};
}

// Windows have been mapped, a guard has built on its rules, and the rest acts only at the start.
bool can_change(const std::string& name, std::span<const std::string> profiles) {
  return std::ranges::any_of(profiles, [&](const std::string& profile) {
    return std::ranges::any_of(std::array{".allow.", ".deny.", ".require.", ".rate.", ".quota."},
                               [&](const char* kind) { return name.starts_with(profile + kind); });
  });
}

// The requests that the gate goes on refusing, as Revision::add explains.
std::vector<std::string> held_back(const Catalog& first, const Catalog& wanted) {
  std::vector<std::string> names;
  for (const Policy& before : first.policies()) {
    const Policy& after = *wanted.find(before.profile.name);
    for (const Ioctl& ioctl : before.profile.ioctls) {
      if (after.ioctls[ioctl.index].reachable() && !before.ioctls[ioctl.index].reachable()) {
        names.push_back(before.profile.name + ".ioctl." + ioctl.name);
      }
    }
  }
  return names;
}

// Its own files may no longer narrow its tenant's, or its user may have lost that tenant. It then
// gets what the tenant has now, but keeps to what it started with.
Result<RevisionSpec> what_it_gets(const SandboxRecord& record, const PolicyHistory& history,
                                  const Broker& broker, SandboxChange& change) {
  auto sources = broker.sources_for({.sources = history.requested,
                                     .tenant = record.tenant,
                                     .container = record.container,
                                     .caller = record.caller});
  if (sources) return RevisionSpec{std::move(*sources)};
  change.problem = "it can only lose rights, as " + sources.error().message;
  return RevisionSpec{TRY(broker.sources_for({.sources = {.profiles = history.requested.profiles},
                                              .tenant = record.tenant})),
                      "", true};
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
  if (error != 0) return fail("its worker's release cannot read the new policies");
  return {};
}

Result<> show_what_is_in_force(const SandboxFolder& folder, const Catalog& first,
                               const Catalog& wanted, const RevisionSpec& spec) {
  std::vector<Policy> in_force;
  for (const Policy& before : first.policies())
    in_force.push_back(revised(before, *wanted.find(before.profile.name), spec.within_first));
  std::vector<const Policy*> shown;
  shown.reserve(in_force.size());
  for (const Policy& policy : in_force) shown.push_back(&policy);
  return show_policies(folder, shown, spec.digest);
}

Result<> bring_up_to_date(const SandboxState& sandbox, const Broker& broker, bool dry_run,
                          SandboxChange& change) {
  SandboxRecord record = TRY(read_record(sandbox.folder));
  PolicyHistory history = TRY(load_history(sandbox.folder));
  const std::vector<std::string> profiles = profiles_of(record.devices);
  RevisionSpec next = TRY(what_it_gets(record, history, broker, change));
  const auto first = TRY(Catalog::load(history.first, profiles));
  const auto wanted = TRY(Catalog::load(next.sources, profiles));

  Outline in_force = outline_of(*first);
  const Outline target = outline_of(*wanted);
  const std::vector<std::string> differing = differences(in_force, target);
  for (const std::string& profile : profiles) {
    if (std::ranges::count(differing, profile + ".profile") > 0)
      return fail("its profile " + profile + " has changed");
  }
  for (const std::string& name : differing) {
    if (!can_change(name, profiles)) {
      change.unreachable.push_back(name);
    } else if (target.contains(name)) {
      in_force[name] = target.at(name);
    } else {
      in_force.erase(name);
    }
  }
  std::vector<std::string> applied = differences(history.in_force, in_force);
  history.in_force = in_force;
  for (const std::string& name : held_back(*first, *wanted)) {
    change.unreachable.push_back(name);
    in_force[name] = "held back";  // for the digest
  }
  if (next.within_first) in_force["within"] = record.id;
  // Even with nothing to apply, since an earlier reload may have been cut short.
  if (!dry_run) {
    record.policy_digest = next.digest = digest_of(in_force);
    TRY(raise_limits(record, *wanted));
    TRY(tell_worker(sandbox.folder, next));
    TRY(store_record(sandbox.folder, record));
    TRY(explain(
        replace_file(sandbox.folder.policy_history(), encode(history), Durability::kInMemory),
        "writing its policies"));
    TRY(show_what_is_in_force(sandbox.folder, *first, *wanted, next));
  }
  change.applied = std::move(applied);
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
