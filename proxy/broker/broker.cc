#include "proxy/broker/broker.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <set>

#include "drivers/sysfs_view.h"
#include "proxy/broker/cgroups.h"
#include "proxy/broker/ending.h"
#include "proxy/broker/host_files.h"
#include "proxy/broker/kernel_features.h"
#include "proxy/broker/lease_events.h"
#include "proxy/broker/limits.h"
#include "proxy/broker/orders.h"
#include "proxy/broker/source_files.h"
#include "proxy/broker/start.h"
#include "proxy/broker/stored_record.h"
#include "proxy/launch/for_caller.h"
#include "proxy/lease/upkeep.h"
#include "proxy/os/locks.h"
#include "proxy/os/socket.h"
#include "proxy/release.h"
#include "proxy/seccomp/sandbox_filter.h"

namespace devgate {
namespace {

namespace fs = std::filesystem;

std::string new_id() {
  std::random_device random;
  return fmt::format("{:08x}{:04x}", random(), random() & 0xffffU);
}

bool is_id(std::string_view name) {
  constexpr size_t kDigits = 12;
  return name.size() == kDigits && name.find_first_not_of("0123456789abcdef") == std::string::npos;
}

// Another user could have made the directory first, and could then swap its contents.
Result<> make_own_folder(const fs::path& path) {
  TRY(explain(make_folders(path, 0700), path.native()));
  const UniqueFd folder = TRY(explain(open_file(path, O_PATH | O_NOFOLLOW), path.native()));
  const struct stat status = TRY(explain(status_of(folder.get()), path.native()));
  if (!S_ISDIR(status.st_mode) || status.st_uid != ::geteuid() ||
      (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    return fail(path.native() + ": must be a directory that only this user can write to");
  }
  return {};
}

// Of those that owe a hand-over.
std::vector<std::string> dirty_names(const SandboxRecord& sandbox, const Ledger& ledger) {
  std::vector<std::string> names;
  for (const Device& device : sandbox.devices) {
    if (ledger.is_dirty(device)) names.push_back(device.lease_name);
  }
  return names;
}

// Adds the details that could not be read until the devices were leased to this sandbox.
Result<> describe_as_granted(std::span<Device> devices, const Inventory& inventory) {
  const Sysfs host("/sys");
  std::map<const Policy*, std::vector<Device*>> by_policy;
  for (Device& device : devices) {
    const Policy& policy = inventory.policy_of(device);
    copy_leased_files(host, policy.profile.sysfs, device);
    by_policy[&policy].push_back(&device);
  }
  for (const auto& [policy, granted] : by_policy) TRY(show_shares(*policy, host, granted));
  return {};
}

// `trusted` is the catalog compiled from `sources.trusted`.
Result<PolicyReport> report_on(const RequestSources& sources, const Catalog& trusted,
                               const SandboxRecord& sandbox) {
  const std::vector<std::string> profiles = profiles_of(sandbox.devices);
  if (!sources.has_tenants_policy) return report_start(trusted, profiles);
  return compiler::report_start(sources.whole, profiles, {sandbox.tenant});
}

std::set<std::string> modules_to_show(std::span<const Policy* const> policies) {
  std::set<std::string> modules;
  for (const Policy* policy : policies) {
    if (policy->profile.sysfs.lsmod) modules.insert(policy->profile.match.module);
  }
  return modules;
}

// Makes the seccomp filter and the cgroups, which both follow from the granted devices' policies.
Result<> prepare_limits(const SandboxFolder& folder, const SandboxRecord& record,
                        std::span<const Policy* const> policies) {
  std::vector<const Profile*> profiles;
  for (const Policy* policy : std::set(policies.begin(), policies.end())) {
    profiles.push_back(&policy->profile);
  }
  const std::string filter = TRY(explain(sandbox_filter(profiles), "compiling the seccomp filter"));
  TRY(explain(write_file(folder.filter(), filter, O_CREAT), folder.filter().native()));
  return make_cgroups(record.cgroups, record.devices, memory_limit(policies));
}

void clear_away(const SandboxFolder& folder, const SandboxRecord& record, const EventLog& events) {
  std::error_code ignored;
  // The report is written just before the grants are logged. Removing it logs each release once.
  if (fs::remove(folder.portrait(true), ignored)) note_releases(record, folder, events);
  if (!remove_cgroups(record.cgroups)) return;  // its worker has yet to exit
  if (record.own_audit_log && fs::is_empty(record.audit_log, ignored)) {
    fs::remove(record.audit_log, ignored);
  }
  fs::remove_all(folder.path, ignored);
}

// Gives nothing if the sandbox has ended, or has yet to start.
std::optional<SandboxState> state_or_clear_away(const SandboxFolder& folder, const Ledger& ledger,
                                                const EventLog& events) {
  const bool ended = has_ended(folder);
  // The counters are made before the sockets, so a sandbox with sockets should have counters.
  const bool has_sockets = status_at(AT_FDCWD, folder.control_socket()).has_value();
  const auto counters = open_file(folder.counters(), O_RDONLY | O_NONBLOCK);
  if (!ended && !has_sockets && !counters && counters.error() == Errno{ENOENT}) return std::nullopt;
  auto [record, damage] = recover_record(folder, ledger);
  if (ended) {
    clear_away(folder, record, events);
    return std::nullopt;
  }
  if (!counters && damage.empty())
    damage = folder.counters().native() + ": " + describe(counters.error());
  return SandboxState{std::move(record), folder,
                      counters ? read_counters(counters->get()) : Counters{}, std::move(damage)};
}

}  // namespace

Result<BrokerOptions> default_broker_options(const Warn& warn) {
  BrokerOptions options;
  options.sources = TRY(standard_sources(warn));
  if (::geteuid() == 0) {
    options.state_dir = "/run/devgate";
    options.audit_dir = "/var/log/devgate";
  } else {
    // /dev/shm is a tmpfs, where mknod needs no root, and no sandbox sees the host's.
    options.state_dir = fmt::format("/dev/shm/devgate-{}", ::geteuid());
    options.audit_dir = options.state_dir / "audit";
  }
  return options;
}

Result<Broker> Broker::make(BrokerOptions options) {
  TRY(check_kernel_features());
  Broker broker(std::move(options));
  TRY(make_own_folder(broker.options_.state_dir));
  TRY(make_own_folder(broker.sandboxes()));
  // Peers pass through this directory to their own, but can neither list it nor lock it.
  TRY(explain(sys(::chmod(broker.sandboxes().c_str(), 0711)), broker.sandboxes().native()));
  return broker;
}

Result<Inventory> Broker::inventory(const Sources& more) const {
  return inventory_of(combine(options_.sources, more));
}

Result<Inventory> Broker::inventory_of(Sources sources) const {
  auto catalog = TRY(catalogs_->compiled_from(sources));
  return Inventory::make(std::move(sources), options_.offer, ledger(), std::move(catalog));
}

Result<> Broker::check() const {
  const Inventory host = TRY(inventory());
  TRY(host.check());
  for (const auto& [name, tenant] : options_.tenants.all()) TRY(check_tenant(tenant, host));
  return {};
}

SysResult<UniqueFd> Broker::lock_sandboxes() const {
  UniqueFd lock = TRY(open_file(sandboxes(), O_RDONLY | O_DIRECTORY));
  TRY(lock_file(lock.get(), true));
  return lock;
}

// This runs under the lock, so that no scan mistakes the new directory for a dead sandbox's.
SysResult<UniqueFd> Broker::claim_folder(const SandboxFolder& folder) const {
  const UniqueFd all = TRY(lock_sandboxes());
  TRY(make_folders(folder.path, 0700));
  UniqueFd alive = TRY(open_file(folder.alive_lock(), O_RDWR | O_CREAT | O_EXCL, 0600));
  TRY(lock_file(alive.get(), false));
  return alive;
}

Result<SandboxState> Broker::start(const SandboxRequest& request, const Lessee& lessee,
                                   const Inventory& inventory, const Leases& leases,
                                   const RequestSources& sources) const {
  WorkerSpec spec{.sources = sources.whole};
  if (sources.has_tenants_policy) spec.trusted_policies = sources.trusted.policies;
  SandboxRecord& record = spec.sandbox;
  record.id = lessee.sandbox;
  record.tenant = lessee.tenant;
  record.container = request.container;
  record.pod = request.pod;
  record.release = kRelease;
  record.caller = request.caller;
  record.devices = leases.devices;
  std::vector<const Policy*> policies;
  policies.reserve(record.devices.size());
  for (const Device& device : record.devices) policies.push_back(&inventory.policy_of(device));
  TRY(describe_as_granted(record.devices, inventory));
  record.environment = environment_for(policies);
  const PolicyReport report = TRY(report_on(sources, inventory.catalog(), record));
  const PolicyHistory history{
      .first = spec.sources, .requested = request.sources, .in_force = report.in_force};
  record.policy_digest = report.digest;
  record.cgroups = plan_cgroups(record.id);
  record.audit_log = request.audit_log;
  record.own_audit_log = request.audit_log.empty();
  if (record.own_audit_log) {
    TRY(explain(make_folders(options_.audit_dir, 0700), options_.audit_dir.native()));
    std::error_code ignored;
    record.audit_log = fs::canonical(options_.audit_dir, ignored) / (record.id + ".jsonl");
  }
  const UniqueFd audit_log = TRY(open_audit_log(record));

  const SandboxFolder folder{sandboxes() / record.id};
  const UniqueFd alive = TRY(explain(claim_folder(folder), folder.path.native()));
  std::vector<int> locks{alive.get()};
  for (const UniqueFd& lock : leases.locks) locks.push_back(lock.get());
  TRY(store_record(folder, record));
  TRY(explain(write_file(folder.policy_history(), encode(history), O_CREAT),
              folder.policy_history().native()));
  TRY(prepare_limits(folder, record, policies));
  spec.stand_in_nodes = TRY(build_view(folder, record, request.caller && !request.will_launch));
  for (const Device& device : record.devices) {
    if (!record.container.empty())
      TRY(link_host_files(folder, inventory.policy_of(device).profile, device));
  }
  for (const Policy& policy : inventory.catalog().policies()) {
    for (const Node& node : policy.profile.nodes) spec.known_nodes.insert(node.path);
  }
  TRY(explain(show_modules(folder, modules_to_show(policies)), folder.view().native()));
  TRY(show_policies(folder, report.text, report.json));
  note_grants(record, events());
  if (request.caller && request.will_launch) TRY(start_launcher(folder, *request.caller));
  TRY(start_processes(folder, spec, audit_log.get(), locks,
                      request.will_attach || request.will_launch));
  return SandboxState{std::move(record), folder, {}};
}

Result<SandboxState> Broker::create(const SandboxRequest& request,
                                    const Cancelled& cancelled) const {
  const Admission admission = TRY(options_.tenants.admit(request));
  const Lessee lessee{new_id(), admission.tenant, !request.pod.empty()};
  const RequestSources sources = TRY(sources_for(request, {admission.tenant, cancelled}));
  Inventory known = TRY(inventory_of(sources.trusted));
  std::unique_ptr<Claim> claim;
  if (const Tenant* tenant = admission.limits) {
    TRY(confine(known, *tenant, request.caller || !request.container.empty()));
    claim = TRY(Claim::make(
        options_.state_dir / "claims", *tenant, {lessee.sandbox, request.devices.size()},
        [&] { return holdings_of(*tenant); }, cancelled));
  }
  const Leases leases = TRY(lease(request.devices, lessee, known, cancelled));
  auto sandbox = start(request, lessee, known, leases, sources);
  if (!sandbox) {
    leases.undo(known.ledger());
    survey();
  }
  return sandbox;
}

Result<std::vector<SandboxFolder>> Broker::folders_in(int sandboxes_folder) const {
  std::vector<SandboxFolder> folders;
  for (const std::string& name :
       TRY(explain(list_folder(sandboxes_folder, "."), sandboxes().native()))) {
    std::error_code ignored;
    if (is_id(name) && fs::is_directory(fs::symlink_status(sandboxes() / name, ignored)))
      folders.push_back({sandboxes() / name});
  }
  std::ranges::sort(folders, {}, &SandboxFolder::path);
  return folders;
}

Result<std::vector<SandboxState>> Broker::look_at_sandboxes() const {
  const UniqueFd all = TRY(explain(lock_sandboxes(), sandboxes().native()));
  std::vector<SandboxState> live;
  for (const SandboxFolder& folder : TRY(folders_in(all.get()))) {
    if (auto state = state_or_clear_away(folder, ledger(), events()))
      live.push_back(std::move(*state));
  }
  return live;
}

Result<> Broker::end(const SandboxState& sandbox, std::chrono::milliseconds limit) const {
  TRY(ask_to_end(sandbox.folder, limit));
  survey();
  return {};
}

std::vector<std::string> Broker::reconcile(const SandboxRecord& sandbox, const Sources& more,
                                           const Cancelled& cancelled) const {
  const std::vector<std::string> names = dirty_names(sandbox, ledger());
  if (names.empty()) return {};
  const auto known = inventory(more);
  if (!known) return {known.error().message};
  return reconcile_devices(names, *known, cancelled);
}

Result<std::optional<std::vector<std::string>>> Broker::destroy(const std::string& id,
                                                                const Cancelled& cancelled,
                                                                Caller caller) const {
  for (const SandboxState& sandbox : TRY(survey_for(caller))) {
    if (sandbox.record.id != id) continue;
    Event revoke{.kind = "revoke", .user = caller.value_or(::geteuid())};
    // The revocation is logged first, so that it precedes the release.
    note_for_each_device(revoke, sandbox.record, events());
    if (const Result<> ended = end(sandbox, kEndingTime); !ended) {
      revoke.failed = true;
      revoke.detail = ended.error().message;
      note_for_each_device(revoke, sandbox.record, events());
      return tl::unexpected(ended.error());
    }
    const auto names = dirty_names(sandbox.record, ledger());
    std::vector<std::string> problems;
    if (!names.empty()) problems = reconcile_devices(names, TRY(inventory_for(caller)), cancelled);
    for (const SandboxState& other : survey()) {
      if (other.record.id == id) problems.emplace_back("its processes have not exited yet");
    }
    return problems;
  }
  return std::nullopt;
}

Result<bool> Broker::start_hand_overs() const {
  const std::vector<std::string> names = ledger().dirty_devices();
  if (names.empty()) return false;
  return start_due_hand_overs(names, TRY(inventory()));
}

// Some devices are listed only while they are dirty, drained or leased. This gives their names.
std::vector<std::string> Broker::names_in_use() const {
  std::vector<std::string> names = ledger().dirty_devices();
  std::ranges::move(ledger().marks().drained(), std::back_inserter(names));
  for (const SandboxState& sandbox : survey()) {
    for (const Device& device : sandbox.record.devices) names.push_back(device.name);
  }
  return names;
}

Result<std::vector<DeviceStatus>> Broker::devices(Caller caller) const {
  return device_statuses(TRY(inventory_for(caller)), names_in_use());
}

Result<std::vector<std::string>> Broker::reset(const std::string& spec, bool new_tenant,
                                               const Cancelled& cancelled) const {
  auto names = devgate::reset(spec, new_tenant, TRY(inventory()), cancelled);
  const std::string how = new_tenant ? "for a new tenant" : "";
  for (const std::string& name : names.value_or(std::vector{spec})) {
    events().add({.kind = "reset",
                  .failed = !names,
                  .user = ::geteuid(),
                  .device = name,
                  .detail = names ? how : names.error().message});
  }
  return names;
}

}  // namespace devgate
