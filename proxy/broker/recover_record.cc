#include "proxy/broker/recover_record.h"

#include "proxy/broker/cgroups.h"

namespace devgate {

StoredRecord recover_record(const SandboxFolder& folder, const Ledger& ledger) {
  constexpr const char* kUnknown = "(unknown)";  // no tenant can have this name
  auto stored = load_record(folder);
  if (stored) return std::move(*stored);
  SandboxRecord record{.id = folder.path.filename(), .tenant = kUnknown, .release = kUnknown};
  record.cgroups = plan_cgroups(record.id);
  for (auto& [device, tenant] : ledger.held_by(record.id)) {
    record.devices.push_back(std::move(device));
    if (!tenant.empty() && tenant != kSeveralTenants) record.tenant = tenant;
  }
  return {std::move(record), stored.error().message};
}

}  // namespace devgate
