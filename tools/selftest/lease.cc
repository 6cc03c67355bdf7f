#include "tools/selftest/lease.h"

#include <fmt/core.h>

#include <set>

#include "proxy/launch/container.h"
#include "proxy/os/print_error.h"
#include "tools/cli/progress.h"
#include "tools/cli/with_sandbox.h"

namespace devgate::selftest {
namespace {

// With one seat, the broker refuses a device that others hold, and keeps them out meanwhile.
Source one_seat(const std::string& profile) {
  return {"selftest", fmt::format("version = 1\n\"{}\".lease.seats = 1\n", profile)};
}

}  // namespace

Lease::Lease(Admin& admin, SandboxRequest request, SandboxState sandbox)
    : admin_(&admin), request_(std::move(request)), sandbox_(std::move(sandbox)) {}

Lease::~Lease() {
  for (const std::string& problem : end()) print_error("devgate: " + problem);
}

Result<std::unique_ptr<Lease>> Lease::take(Admin& admin, SandboxRequest request) {
  std::set<std::string> shared;
  for (const DeviceStatus& device : TRY(admin.devices())) {
    const std::string& spec = request.devices.front();
    const bool is_meant = device.kind == spec || device.name.starts_with(spec);
    if (is_meant && device.seats > 1 && shared.insert(device.kind).second)
      request.sources.policies.push_back(one_seat(device.kind));
  }
  std::unique_ptr<Lease> lease = TRY(take_any_seat(admin, request));
  if (lease->policy().lease.seats == 1) return lease;
  // The device list does not show the seats that come from --policy or from a tenant's policy.
  request.sources.policies.push_back(one_seat(lease->device().profile));
  lease.reset();
  return take_any_seat(admin, request);
}

Result<std::unique_ptr<Lease>> Lease::take_any_seat(Admin& admin, const SandboxRequest& request) {
  auto lease = std::make_unique<Lease>(admin, request, TRY(create_sandbox(admin, request)));
  lease->escort_ = TRY(watch_container(lease->sandbox_.folder, ::getpid()));
  lease->sandbox_.record = TRY(read_record(lease->sandbox_.folder));
  TRY(lease->read_policy());
  // A sandbox's record lacks the driver and its version.
  if (const std::optional<DeviceStatus> status = lease->status()) {
    Device& device = lease->sandbox_.record.devices.front();
    device.driver = status->driver;
    device.driver_version = status->driver_version;
  }
  return lease;
}

// The daemon's files may differ from those that this process would read.
Result<> Lease::read_policy() {
  const std::string path = sandbox_.folder.policy_history();
  const PolicyHistory history =
      TRY(decode_policy_history(TRY(explain(read_file(AT_FDCWD, path), path))));
  const std::vector<std::string> profiles{device().profile};
  catalog_ = TRY(Catalog::load(history.first, profiles));
  digest_ = digest_of(outline_of(*catalog_, profiles));
  return {};
}

std::optional<DeviceStatus> Lease::status() const {
  for (DeviceStatus& each : admin_->devices().value_or(std::vector<DeviceStatus>())) {
    if (each.name == device().lease_name) return std::move(each);
  }
  return std::nullopt;
}

bool Lease::is_policy_in_force() const {
  const auto record = read_record(sandbox_.folder);
  return record && record->policy_digest == digest_;
}

Lines Lease::end() {
  if (std::exchange(ended_, true)) return {};
  end_sandbox(sandbox_.folder);
  const Progress progress(*admin_, inventory_names(sandbox_));
  return admin_->finish(sandbox_, request_);
}

}  // namespace devgate::selftest
