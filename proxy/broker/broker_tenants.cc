// The part of Broker that holds a request to its tenant's limits.
#include <fmt/core.h>

#include "drivers/families.h"
#include "policy/rules/narrowing.h"
#include "proxy/broker/broker.h"
#include "proxy/broker/ending.h"
#include "proxy/broker/recover_record.h"
#include "proxy/broker/source_files.h"

namespace devgate::broker {

Result<> Broker::check_tenant(const Tenant& tenant, const lease::Inventory& host) const {
  const auto fault = [&](const std::string& place, const Error& error) {
    return fail(fmt::format("{}: tenant {}: {}", place, tenant.name, error.message));
  };
  for (const auto& [spec, place] : tenant.devices) {
    if (const auto found = host.look_up(spec); !found) return fault(place, found.error());
  }
  if (tenant.policies.empty()) return {};
  const Result<> kept = inventory({.policies = tenant.policies}).and_then([&](const auto& own) {
    return policy::check_keeps_host_settings(host.catalog(), own.catalog());
  });
  return kept ? kept : fault(tenant.place, kept.error());
}

Result<RequestSources> Broker::sources_for(const SandboxRequest& request,
                                           const compiler::Queue& queue) const {
  const Admission admission = TRY(options_.tenants.admit(request));
  policy::Sources own = options_.sources;
  if (admission.limits != nullptr) own = combine(own, {.policies = admission.limits->policies});
  const policy::Sources asked = combine(own, request.sources);
  if (!admission.only_narrows || request.sources.policies.empty())
    return RequestSources{asked, asked};

  const auto wide = TRY(catalog_cache_->compiled_from(own));
  Source settings =
      TRY(compiler::check(admission.tenant, own, *wide, request.sources.policies, queue));
  if (!settings.text.empty()) {
    own.policies.push_back(std::move(settings));
    // A hostile policy may have taken over the compiler, so its output is checked again.
    const Result<> narrows = policy::check_narrowing(
        *wide, *TRY(catalog_cache_->compiled_from(own)), &drivers::only_restricts);
    if (!narrows)
      return fail("the policy compiler returned settings that widen the tenant's policy: " +
                  narrows.error().message);
  }
  return RequestSources{asked, std::move(own), true};
}

// Unlike `list_and_gc`, this also counts the sandboxes that have yet to start.
Result<DeviceUsage> Broker::usage_of(const Tenant& tenant) const {
  const os::UniqueFd all = TRY(explain(lock_sandboxes(), sandboxes().native()));
  DeviceUsage usage;
  for (const ipc::SandboxDir& dir : TRY(dirs_in(all.get()))) {
    if (has_ended(dir)) continue;
    const ipc::SandboxRecord record = recover_record(dir, ledger()).record;
    if (record.tenant == tenant.name) usage[record.id] = record.devices.size();
  }
  return usage;
}

Result<> Broker::confine(lease::Inventory& inventory, const Tenant& tenant,
                         bool hide_other_tenants) const {
  lease::Scope scope{.tenant = tenant.name,
                     .host_sources = options_.sources,
                     .hide_other_tenants = hide_other_tenants};
  for (const DeviceSpec& spec : tenant.devices) scope.devices.push_back(spec.text);
  for (const auto& [id, devices] : TRY(usage_of(tenant))) scope.sandboxes.insert(id);
  inventory.confine_to(std::move(scope));
  return {};
}

Result<lease::Inventory> Broker::inventory_for(PeerUid peer_uid) const {
  if (!peer_uid) return inventory();
  const Tenant& tenant = *TRY(options_.tenants.of_user(*peer_uid));
  lease::Inventory own = TRY(inventory({.policies = tenant.policies}));
  TRY(confine(own, tenant, true));
  return own;
}

Result<std::vector<SandboxState>> Broker::list_and_gc_for(PeerUid peer_uid) const {
  if (!peer_uid) return scan_sandboxes();
  const Tenant& tenant = *TRY(options_.tenants.of_user(*peer_uid));
  std::vector<SandboxState> own = TRY(scan_sandboxes());
  std::erase_if(own, [&](const SandboxState& one) { return one.record.tenant != tenant.name; });
  return own;
}

}  // namespace devgate::broker
