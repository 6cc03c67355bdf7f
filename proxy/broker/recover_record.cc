#include "proxy/broker/recover_record.h"

#include "proxy/jail/cgroups.h"

namespace devgate::broker {

ipc::StoredRecord recover_record(const ipc::SandboxDir& dir, const lease::Ledger& ledger) {
  constexpr const char* kUnknown = "(unknown)";  // no tenant can have this name
  auto stored = ipc::load_record(dir);
  if (stored) return std::move(*stored);
  ipc::SandboxRecord record{.id = dir.path.filename(), .tenant = kUnknown, .release = kUnknown};
  record.cgroups = jail::plan_cgroups(record.id);
  for (auto& [device, tenant] : ledger.held_by(record.id)) {
    record.devices.push_back(std::move(device));
    if (!tenant.empty() && tenant != lease::kSeveralTenants) record.tenant = tenant;
  }
  return {std::move(record), stored.error().message};
}

}  // namespace devgate::broker
