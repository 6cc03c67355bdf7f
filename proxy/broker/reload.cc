#include "proxy/broker/reload.h"

#include <fmt/format.h>
#include <sys/socket.h>

#include <set>

#include "proxy/broker/limits.h"
#include "proxy/os/files.h"
#include "proxy/os/socket.h"

namespace devgate {
namespace {

constexpr std::chrono::seconds kAnswerTime{10};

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

// A sandbox's own files may no longer narrow its tenant's. It must not keep more for that.
Result<Sources> sources_now(const SandboxRecord& record, const PolicyHistory& history,
                            const Broker& broker, SandboxChange& change) {
  SandboxRequest request{.sources = history.requested,
                         .tenant = record.tenant,
                         .container = record.container,
                         .caller = record.caller};
  auto sources = broker.sources_for(request);
  if (sources || request.sources.policies.empty()) return sources;
  change.problem = "its own policies are set aside, as " + sources.error().message;
  request.sources.policies.clear();
  return broker.sources_for(request);
}

Result<> tell_worker(const SandboxFolder& folder, const RevisionSpec& spec) {
  const UniqueFd memfd = TRY(explain(memfd_holding(encode(spec)), "memfd"));
  const UniqueFd worker = TRY(explain(
      connect_to(folder.revision_socket(), SOCK_SEQPACKET | SOCK_NONBLOCK), "reaching its worker"));
  RevisionMessage message;
  TRY(explain(send_message(worker.get(), message, memfd.get()), "reaching its worker"));
  if (!wait_readable(worker.get(), kAnswerTime) || !receive_message(worker.get(), message)) {
    return fail("its worker does not answer; reload again");
  }
  if (message.error != 0) return fail("its worker's release cannot read the new policies");
  return {};
}

Result<> bring_up_to_date(const SandboxState& sandbox, const Broker& broker, bool dry_run,
                          SandboxChange& change) {
  const auto stored = read_file(AT_FDCWD, sandbox.folder.policy_history());
  if (!stored) return fail("the release that started it cannot reload");
  PolicyHistory history = TRY(decode_policy_history(*stored));
  SandboxRecord record = sandbox.record;
  const std::vector<std::string> profiles = profiles_of(record.devices);
  const Sources sources = TRY(sources_now(record, history, broker, change));
  const auto first = TRY(Catalog::load(history.first, profiles));
  const auto wanted = TRY(Catalog::load(sources, profiles));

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
  if (!applied.empty() && !dry_run) {
    record.policy_digest = digest_of(in_force);
    TRY(raise_limits(record, *wanted));
    TRY(tell_worker(sandbox.folder, {sources, record.policy_digest}));
    for (const auto& [path, bytes] :
         {std::pair{sandbox.folder.record(), encode(record)},
          std::pair{sandbox.folder.policy_history(), encode(history)}}) {
      TRY(explain(replace_file(path, bytes, Durability::kInMemory), path.native()));
    }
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
