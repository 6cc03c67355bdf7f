// The broker makes and ends sandboxes, inside devgated or inside `devgate`. All its state is in
// files and locks, so sandboxes outlive it, and several brokers can share a host.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "proxy/broker/catalog_cache.h"
#include "proxy/broker/claim.h"
#include "proxy/broker/lease/device_status.h"
#include "proxy/broker/lease/leases.h"
#include "proxy/broker/lease/maintenance.h"
#include "proxy/broker/source_files.h"
#include "proxy/broker/tenants.h"
#include "proxy/compiler/client.h"
#include "proxy/ipc/sandbox_dir.h"

namespace devgate::broker {

struct BrokerOptions {
  std::filesystem::path state_dir;
  std::filesystem::path audit_dir;
  lease::Offer offer;
  policy::Sources sources;
  Tenants tenants;
};

// The options with this user's default directories, and the standard sources.
Result<BrokerOptions> default_broker_options(const Warn& warn = &warn_on_stderr);

// The uid at the other end of the admin socket. Empty if that is the broker's own uid.
using PeerUid = std::optional<uid_t>;

struct SandboxRequest {
  std::vector<std::string> devices;
  policy::Sources sources;  // added to the broker's
  std::string audit_log;
  std::string tenant;  // empty for the default one
  std::string container;
  bool tenant_is_annotated = false;
  PeerUid peer_uid;
  std::string pod;            // NAMESPACE/POD/CONTAINER, if kubelet has allocated the devices
  bool will_attach = false;   // the sandbox ends if nothing attaches to it
  bool will_launch = false;   // a command will run, which for a peer needs devgate-launch
  std::optional<uid_t> user;  // if root names no tenant, this user's tenant is used
};

struct SandboxState {
  ipc::SandboxRecord record;
  ipc::SandboxDir dir;
  ipc::Counters counters;
  std::string damage;  // what is wrong with its files; `record` and `counters` may be incomplete
};

// The broker's sources, the tenant's and the request's.
struct RequestSources {
  policy::Sources whole;
  // The sources that a privileged process may compile. The tenant's own policies are left out, and
  // a policy that the broker wrote states their lease settings instead.
  policy::Sources trusted;
  bool has_tenants_policy = false;
};

class Broker {
 public:
  // Checks the kernel and the state directory.
  static Result<Broker> make(BrokerOptions options);

  // Checks the policies and the offered devices, both the broker's own and each tenant's.
  Result<> check() const;

  const Tenants& tenants() const { return options_.tenants; }

  events::EventLog events() const { return {options_.audit_dir, options_.state_dir}; }

  // Fails if the request asks for more than its tenant may have.
  Result<RequestSources> sources_for(const SandboxRequest& request,
                                     const compiler::Queue& queue = {}) const;

  Result<SandboxState> create(const SandboxRequest& request,
                              const os::Cancelled& cancelled = {}) const;

  // Lists the live sandboxes, and removes the files of those that have ended.
  std::vector<SandboxState> list_and_gc() const {
    return scan_sandboxes().value_or(std::vector<SandboxState>());
  }
  // Lists only the sandboxes of the peer's tenant, or all if there is no peer. It fails rather than
  // miss a sandbox.
  Result<std::vector<SandboxState>> list_and_gc_for(PeerUid peer_uid) const;

  // Kills the sandbox, and waits no longer than `limit` for it to be gone.
  Result<> end(const SandboxState& sandbox, std::chrono::milliseconds limit) const;

  // Hands over the devices of a sandbox that has ended or is ending, and waits for that. `more`
  // are the sources that it was made with. Gives a line for each device that is not ready.
  std::vector<std::string> reconcile(const ipc::SandboxRecord& sandbox,
                                     const policy::Sources& more = {},
                                     const os::Cancelled& cancelled = {}) const;

  // Ends the sandbox and hands its devices over. Gives a line for each device that is not ready, or
  // nothing if the peer's tenant has no such sandbox.
  Result<std::optional<std::vector<std::string>>> destroy(const std::string& id,
                                                          const os::Cancelled& cancelled = {},
                                                          PeerUid peer_uid = {}) const;

  // Starts every hand-over that is due. Gives whether a device is still on its way to being free.
  Result<bool> start_hand_overs() const;

  Result<std::vector<lease::DeviceStatus>> devices(PeerUid peer_uid = {}) const;
  Result<std::vector<std::string>> reset(const std::string& spec, bool new_tenant,
                                         const os::Cancelled& cancelled = {}) const;

  // These wrap the functions of maintenance.h. `drain` does not block: call it again with
  // `only_watch` until its `waiting` list is empty.
  Result<lease::DrainProgress> drain(const std::string& spec, bool only_watch) const;
  Result<bool> resume(const std::string& spec) const;
  Result<std::vector<std::string>> quarantine(const std::string& spec,
                                              const std::string& reason) const;

 private:
  explicit Broker(BrokerOptions options) : options_(std::move(options)) {}

  lease::Ledger ledger() const { return lease::Ledger(options_.state_dir, options_.audit_dir); }
  Result<lease::Inventory> inventory(const policy::Sources& more = {}) const;
  Result<lease::Inventory> inventory_of(policy::Sources sources) const;
  Result<lease::Inventory> inventory_for(PeerUid peer_uid) const;
  Result<> confine(lease::Inventory& inventory, const Tenant& tenant,
                   bool hide_other_tenants) const;
  Result<> check_tenant(const Tenant& tenant, const lease::Inventory& host) const;
  // Lists the sandboxes' directories. Any other entry is left alone.
  Result<std::vector<ipc::SandboxDir>> dirs_in(int sandboxes_dir) const;
  Result<std::vector<SandboxState>> scan_sandboxes() const;
  Result<DeviceUsage> usage_of(const Tenant& tenant) const;
  std::vector<std::string> names_in_use() const;
  std::filesystem::path sandboxes() const { return options_.state_dir / "sandboxes"; }
  SysResult<os::UniqueFd> lock_sandboxes() const;
  SysResult<os::UniqueFd> claim_dir(const ipc::SandboxDir& dir) const;
  Result<SandboxState> start(const SandboxRequest& request, const lease::Lessee& lessee,
                             const lease::Inventory& inventory, const lease::Leases& leases,
                             const RequestSources& sources) const;

  BrokerOptions options_;
  std::shared_ptr<CatalogCache> catalog_cache_ = std::make_shared<CatalogCache>();
};

}  // namespace devgate::broker
