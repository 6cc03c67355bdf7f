// The part of Broker that holds a request to its tenant's limits.
#include <fmt/core.h>

#include "drivers/families.h"
#include "policy/narrowing.h"
#include "proxy/broker/broker.h"
#include "proxy/broker/ending.h"
#include "proxy/broker/source_files.h"
#include "proxy/broker/stored_record.h"

namespace devgate {

Result<> Broker::check_tenant(const Tenant& tenant, const Inventory& host) const {
  const auto fault = [&](const std::string& place, const Error& error) {
    return fail(fmt::format("{}: tenant {}: {}", place, tenant.name, error.message));
  };
  for (const auto& [spec, place] : tenant.devices) {
    if (const auto found = host.look_up(spec); !found) return fault(place, found.error());
  }
  if (tenant.policies.empty()) return {};
  const Result<> kept = inventory({.policies = tenant.policies}).and_then([&](const auto& own) {
    return check_keeps_host_terms(host.catalog(), own.catalog());
  });
  return kept ? kept : fault(tenant.place, kept.error());
}

Result<RequestSources> Broker::sources_for(const SandboxRequest& request,
                                           const compiler::Queue& queue) const {
  const Admission admission = TRY(options_.tenants.admit(request));
  Sources own = options_.sources;
  if (admission.limits != nullptr) own = combine(own, {.policies = admission.limits->policies});
  const Sources asked = combine(own, request.sources);
  if (!admission.only_narrows || request.sources.policies.empty())
    return RequestSources{asked, asked};

  const auto wide = TRY(catalogs_->compiled_from(own));
  Source terms =
      TRY(compiler::check(admission.tenant, own, *wide, request.sources.policies, queue));
  if (!terms.text.empty()) {
    own.policies.push_back(std::move(terms));
    // A hostile policy may have taken over the compiler, so its output is checked again.
    const Result<> narrows =
        check_narrowing(*wide, *TRY(catalogs_->compiled_from(own)), &only_restricts);
    if (!narrows)
      return fail("the policy compiler returned settings that widen the tenant's policy: " +
                  narrows.error().message);
  }
  return RequestSources{asked, std::move(own), true};
}

// Unlike `list_and_gc`, this also counts the sandboxes that have yet to start.
Result<Holdings> Broker::holdings_of(const Tenant& tenant) const {
  const UniqueFd all = TRY(explain(lock_sandboxes(), sandboxes().native()));
  Holdings holdings;
  for (const SandboxFolder& folder : TRY(folders_in(all.get()))) {
    if (has_ended(folder)) continue;
    const SandboxRecord record = recover_record(folder, ledger()).record;
    if (record.tenant == tenant.name) holdings[record.id] = record.devices.size();
  }
  return holdings;
}

Result<> Broker::confine(Inventory& inventory, const Tenant& tenant, bool discreet) const {
  Scope scope{.tenant = tenant.name, .host_sources = options_.sources, .discreet = discreet};
  for (const DeviceSpec& spec : tenant.devices) scope.devices.push_back(spec.text);
  for (const auto& [id, devices] : TRY(holdings_of(tenant))) scope.sandboxes.insert(id);
  inventory.confine_to(std::move(scope));
  return {};
}

Result<Inventory> Broker::inventory_for(Caller caller) const {
  if (!caller) return inventory();
  const Tenant& tenant = *TRY(options_.tenants.of_user(*caller));
  Inventory own = TRY(inventory({.policies = tenant.policies}));
  TRY(confine(own, tenant, true));
  return own;
}

Result<std::vector<SandboxState>> Broker::survey_for(Caller caller) const {
  if (!caller) return look_at_sandboxes();
  const Tenant& tenant = *TRY(options_.tenants.of_user(*caller));
  std::vector<SandboxState> own = TRY(look_at_sandboxes());
  std::erase_if(own, [&](const SandboxState& one) { return one.record.tenant != tenant.name; });
  return own;
}

}  // namespace devgate
