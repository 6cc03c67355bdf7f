#include "proxy/broker/broker.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <set>

#include "drivers/sysfs/sysfs.h"
#include "proxy/broker/collect_view.h"
#include "proxy/broker/ending.h"
#include "proxy/broker/host_files.h"
#include "proxy/broker/kernel_features.h"
#include "proxy/broker/lease/reconcile.h"
#include "proxy/broker/lease_events.h"
#include "proxy/broker/recover_record.h"
#include "proxy/broker/resource_limits.h"
#include "proxy/broker/start.h"
#include "proxy/broker/view.h"
#include "proxy/broker/worker_control.h"
#include "proxy/jail/cgroups.h"
#include "proxy/launch/for_peer.h"
#include "proxy/launch/sandbox_filter.h"
#include "proxy/os/locks.h"
#include "proxy/release.h"

namespace devgate::broker {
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
Result<> make_own_dir(const fs::path& path) {
  TRY(explain(os::make_dirs(path, 0700), path.native()));
  const os::UniqueFd dir = TRY(explain(os::open_file(path, O_PATH | O_NOFOLLOW), path.native()));
  const struct stat status = TRY(explain(os::status_of(dir.get()), path.native()));
  if (!S_ISDIR(status.st_mode) || status.st_uid != ::geteuid() ||
      (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    return fail(path.native() + ": must be a directory that only this user can write to");
  }
  return {};
}

// Of those that owe a hand-over.
std::vector<std::string> dirty_names(const ipc::SandboxRecord& sandbox,
                                     const lease::Ledger& ledger) {
  std::vector<std::string> names;
  for (const drivers::Device& device : sandbox.devices) {
    if (ledger.is_dirty(device)) names.push_back(device.lease_name);
  }
  return names;
}

// Adds the details that could not be read until the devices were leased to this sandbox.
Result<> describe_as_granted(std::span<drivers::Device> devices,
                             const lease::Inventory& inventory) {
  const drivers::Sysfs host("/sys");
  std::map<const policy::Policy*, std::vector<drivers::Device*>> by_policy;
  for (drivers::Device& device : devices)
    by_policy[&inventory.policy_of(device)].push_back(&device);
  for (const auto& [policy, granted] : by_policy) TRY(drivers::show_shares(*policy, host, granted));
  return {};
}

// `trusted` is the catalog compiled from `sources.trusted`.
Result<compiler::PolicySummary> summarize(const RequestSources& sources,
                                          const policy::Catalog& trusted,
                                          const ipc::SandboxRecord& sandbox) {
  const std::vector<std::string> profiles = ipc::profiles_of(sandbox.devices);
  if (!sources.has_tenants_policy) return compiler::summarize_start(trusted, profiles);
  return compiler::summarize_start(sources.whole, profiles, {sandbox.tenant});
}

std::set<std::string> modules_to_show(std::span<const policy::Policy* const> policies) {
  std::set<std::string> modules;
  for (const policy::Policy* policy : policies) {
    if (policy->profile.sysfs.lsmod) modules.insert(policy->profile.match.module);
  }
  return modules;
}

// Makes the seccomp filter and the cgroups, which both follow from the granted devices' policies.
Result<> prepare_limits(const ipc::SandboxDir& dir, const ipc::SandboxRecord& record,
                        std::span<const policy::Policy* const> policies) {
  std::vector<const policy::Profile*> profiles;
  for (const policy::Policy* policy : std::set(policies.begin(), policies.end())) {
    profiles.push_back(&policy->profile);
  }
  const std::string filter =
      TRY(explain(launch::sandbox_filter(profiles), "compiling the seccomp filter"));
  TRY(explain(os::write_file(dir.filter(), filter, O_CREAT), dir.filter().native()));
  return jail::make_cgroups(record.cgroups, record.devices, memory_limit(policies));
}

void remove_sandbox_files(const ipc::SandboxDir& dir, const ipc::SandboxRecord& record,
                          const events::EventLog& events) {
  std::error_code ignored;
  // The report is written just before the grants are logged. Removing it logs each release once.
  if (fs::remove(dir.policy_report(true), ignored)) lease::note_releases(record, dir, events);
  if (!jail::remove_cgroups(record.cgroups)) return;  // its worker has yet to exit
  if (record.own_audit_log && fs::is_empty(record.audit_log, ignored)) {
    fs::remove(record.audit_log, ignored);
  }
  fs::remove_all(dir.path, ignored);
}

// Gives nothing if the sandbox has ended, or has yet to start.
std::optional<SandboxState> state_or_remove(const ipc::SandboxDir& dir, const lease::Ledger& ledger,
                                            const events::EventLog& events) {
  const bool ended = has_ended(dir);
  // The counters are made before the sockets, so a sandbox with sockets should have counters.
  const bool has_sockets = os::status_at(AT_FDCWD, dir.control_socket()).has_value();
  const auto counters = os::open_file(dir.counters(), O_RDONLY | O_NONBLOCK);
  if (!ended && !has_sockets && !counters && counters.error() == Errno{ENOENT}) return std::nullopt;
  auto [record, damage] = recover_record(dir, ledger);
  if (ended) {
    remove_sandbox_files(dir, record, events);
    return std::nullopt;
  }
  if (!counters && damage.empty())
    damage = dir.counters().native() + ": " + describe(counters.error());
  return SandboxState{std::move(record), dir,
                      counters ? ipc::read_counters(counters->get()) : ipc::Counters{},
                      std::move(damage)};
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
  TRY(make_own_dir(broker.options_.state_dir));
  TRY(make_own_dir(broker.sandboxes()));
  // Peers pass through this directory to their own, but can neither list it nor lock it.
  TRY(explain(sys(::chmod(broker.sandboxes().c_str(), 0711)), broker.sandboxes().native()));
  return broker;
}

Result<lease::Inventory> Broker::inventory(const policy::Sources& more) const {
  return inventory_of(combine(options_.sources, more));
}

Result<lease::Inventory> Broker::inventory_of(policy::Sources sources) const {
  auto catalog = TRY(catalog_cache_->compiled_from(sources));
  return lease::Inventory::make(std::move(sources), options_.offer, ledger(), std::move(catalog));
}

Result<> Broker::check() const {
  const lease::Inventory host = TRY(inventory());
  TRY(host.check());
  for (const auto& [name, tenant] : options_.tenants.all()) TRY(check_tenant(tenant, host));
  return {};
}

SysResult<os::UniqueFd> Broker::lock_sandboxes() const {
  os::UniqueFd lock = TRY(os::open_file(sandboxes(), O_RDONLY | O_DIRECTORY));
  TRY(os::lock_file(lock.get(), true));
  return lock;
}

// This runs under the lock, so that no scan mistakes the new directory for a dead sandbox's.
SysResult<os::UniqueFd> Broker::claim_dir(const ipc::SandboxDir& dir) const {
  const os::UniqueFd all = TRY(lock_sandboxes());
  TRY(os::make_dirs(dir.path, 0700));
  os::UniqueFd alive = TRY(os::open_file(dir.alive_lock(), O_RDWR | O_CREAT | O_EXCL, 0600));
  TRY(os::lock_file(alive.get(), false));
  return alive;
}

Result<SandboxState> Broker::start(const SandboxRequest& request, const lease::Lessee& lessee,
                                   const lease::Inventory& inventory, const lease::Leases& leases,
                                   const RequestSources& sources) const {
  ipc::WorkerSpec spec{.sources = sources.whole};
  if (sources.has_tenants_policy) spec.trusted_policies = sources.trusted.policies;
  ipc::SandboxRecord& record = spec.sandbox;
  record.id = lessee.sandbox;
  record.tenant = lessee.tenant;
  record.container = request.container;
  record.pod = request.pod;
  record.release = kRelease;
  record.caller = request.peer_uid;
  record.devices = leases.devices;
  std::vector<const policy::Policy*> policies;
  policies.reserve(record.devices.size());
  for (const drivers::Device& device : record.devices)
    policies.push_back(&inventory.policy_of(device));
  TRY(describe_as_granted(record.devices, inventory));
  drivers::View view = TRY(collect_view(record.devices, policies));
  record.environment = policy::environment_for(policies);
  const compiler::PolicySummary summary = TRY(summarize(sources, inventory.catalog(), record));
  const ipc::PolicyHistory history{
      .first = spec.sources, .requested = request.sources, .in_force = summary.in_force};
  record.policy_digest = summary.digest;
  record.cgroups = jail::plan_cgroups(record.id);
  record.audit_log = request.audit_log;
  record.own_audit_log = request.audit_log.empty();
  if (record.own_audit_log) {
    TRY(explain(os::make_dirs(options_.audit_dir, 0700), options_.audit_dir.native()));
    std::error_code ignored;
    record.audit_log = fs::canonical(options_.audit_dir, ignored) / (record.id + ".jsonl");
  }
  const os::UniqueFd audit_log = TRY(open_audit_log(record));

  const ipc::SandboxDir dir{sandboxes() / record.id};
  const os::UniqueFd alive = TRY(explain(claim_dir(dir), dir.path.native()));
  std::vector<int> locks{alive.get()};
  for (const os::UniqueFd& lock : leases.locks) locks.push_back(lock.get());
  TRY(ipc::store_record(dir, record));
  TRY(explain(os::write_file(dir.policy_history(), encode(history), O_CREAT),
              dir.policy_history().native()));
  TRY(prepare_limits(dir, record, policies));
  spec.stand_in_nodes =
      TRY(build_view(dir, record, std::move(view), request.peer_uid && !request.will_launch));
  for (const drivers::Device& device : record.devices) {
    if (!record.container.empty())
      TRY(link_host_files(dir, inventory.policy_of(device).profile, device));
  }
  for (const policy::Policy& policy : inventory.catalog().policies()) {
    for (const policy::Node& node : policy.profile.nodes) spec.known_nodes.insert(node.path);
  }
  TRY(explain(show_modules(dir, modules_to_show(policies)), dir.view().native()));
  TRY(show_policies(dir, summary.text, summary.json));
  lease::note_grants(record, events());
  if (request.peer_uid && request.will_launch) TRY(launch::start_launcher(dir, *request.peer_uid));
  TRY(start_processes(dir, spec, audit_log.get(), locks,
                      request.will_attach || request.will_launch));
  return SandboxState{std::move(record), dir, {}};
}

Result<SandboxState> Broker::create(const SandboxRequest& request,
                                    const os::Cancelled& cancelled) const {
  const Admission admission = TRY(options_.tenants.admit(request));
  const lease::Lessee lessee{new_id(), admission.tenant, !request.pod.empty()};
  const RequestSources sources = TRY(sources_for(request, {admission.tenant, cancelled}));
  lease::Inventory known = TRY(inventory_of(sources.trusted));
  std::unique_ptr<Claim> claim;
  if (const Tenant* tenant = admission.limits) {
    TRY(confine(known, *tenant, request.peer_uid || !request.container.empty()));
    claim = TRY(Claim::make(
        options_.state_dir / "claims", *tenant, {lessee.sandbox, request.devices.size()},
        [&] { return usage_of(*tenant); }, cancelled));
  }
  const lease::Leases leases = TRY(lease::lease(request.devices, lessee, known, cancelled));
  auto sandbox = start(request, lessee, known, leases, sources);
  if (!sandbox) {
    leases.undo(known.ledger());
    list_and_gc();
  }
  return sandbox;
}

Result<std::vector<ipc::SandboxDir>> Broker::dirs_in(int sandboxes_dir) const {
  std::vector<ipc::SandboxDir> dirs;
  for (const std::string& name :
       TRY(explain(os::list_dir(sandboxes_dir, "."), sandboxes().native()))) {
    std::error_code ignored;
    if (is_id(name) && fs::is_directory(fs::symlink_status(sandboxes() / name, ignored)))
      dirs.push_back({sandboxes() / name});
  }
  std::ranges::sort(dirs, {}, &ipc::SandboxDir::path);
  return dirs;
}

Result<std::vector<SandboxState>> Broker::scan_sandboxes() const {
  const os::UniqueFd all = TRY(explain(lock_sandboxes(), sandboxes().native()));
  std::vector<SandboxState> live;
  for (const ipc::SandboxDir& dir : TRY(dirs_in(all.get()))) {
    if (auto state = state_or_remove(dir, ledger(), events())) live.push_back(std::move(*state));
  }
  return live;
}

Result<> Broker::end(const SandboxState& sandbox, std::chrono::milliseconds limit) const {
  TRY(ask_to_end(sandbox.dir, limit));
  list_and_gc();
  return {};
}

std::vector<std::string> Broker::reconcile(const ipc::SandboxRecord& sandbox,
                                           const policy::Sources& more,
                                           const os::Cancelled& cancelled) const {
  const std::vector<std::string> names = dirty_names(sandbox, ledger());
  if (names.empty()) return {};
  const auto known = inventory(more);
  if (!known) return {known.error().message};
  return lease::reconcile_devices(names, *known, cancelled);
}

Result<std::optional<std::vector<std::string>>> Broker::destroy(const std::string& id,
                                                                const os::Cancelled& cancelled,
                                                                PeerUid peer_uid) const {
  for (const SandboxState& sandbox : TRY(list_and_gc_for(peer_uid))) {
    if (sandbox.record.id != id) continue;
    events::Event revoke{.kind = "revoke", .user = peer_uid.value_or(::geteuid())};
    // The revocation is logged first, so that it precedes the release.
    lease::note_for_each_device(revoke, sandbox.record, events());
    if (const Result<> ended = end(sandbox, kEndingTime); !ended) {
      revoke.failed = true;
      revoke.detail = ended.error().message;
      lease::note_for_each_device(revoke, sandbox.record, events());
      return tl::unexpected(ended.error());
    }
    const auto names = dirty_names(sandbox.record, ledger());
    std::vector<std::string> problems;
    if (!names.empty())
      problems = lease::reconcile_devices(names, TRY(inventory_for(peer_uid)), cancelled);
    for (const SandboxState& other : list_and_gc()) {
      if (other.record.id == id) problems.emplace_back("its processes have not exited yet");
    }
    return problems;
  }
  return std::nullopt;
}

Result<bool> Broker::start_hand_overs() const {
  const std::vector<std::string> names = ledger().dirty_devices();
  if (names.empty()) return false;
  return lease::start_due_hand_overs(names, TRY(inventory()));
}

// Some devices are listed only while they are dirty, drained or leased. This gives their names.
std::vector<std::string> Broker::names_in_use() const {
  std::vector<std::string> names = ledger().dirty_devices();
  std::ranges::move(ledger().admin_flags().drained(), std::back_inserter(names));
  for (const SandboxState& sandbox : list_and_gc()) {
    for (const drivers::Device& device : sandbox.record.devices) names.push_back(device.name);
  }
  return names;
}

Result<std::vector<lease::DeviceStatus>> Broker::devices(PeerUid peer_uid) const {
  return lease::device_statuses(TRY(inventory_for(peer_uid)), names_in_use());
}

Result<std::vector<std::string>> Broker::reset(const std::string& spec, bool new_tenant,
                                               const os::Cancelled& cancelled) const {
  auto names = lease::reset(spec, new_tenant, TRY(inventory()), cancelled);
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

}  // namespace devgate::broker
