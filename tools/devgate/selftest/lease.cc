#include "tools/devgate/selftest/lease.h"

#include <fmt/core.h>

#include <set>

#include "proxy/launch/container.h"
#include "proxy/os/print_error.h"
#include "tools/common/progress.h"
#include "tools/common/with_sandbox.h"

namespace devgate::selftest {
namespace {

// With one seat, the broker refuses a device that others hold, and keeps them out meanwhile.
Source one_seat(const std::string& profile) {
  return {"selftest", fmt::format("version = 1\n\"{}\".lease.seats = 1\n", profile)};
}

}  // namespace

Lease::Lease(common::Admin& admin, broker::SandboxRequest request, broker::SandboxState sandbox)
    : admin_(&admin), request_(std::move(request)), sandbox_(std::move(sandbox)) {}

Lease::~Lease() {
  for (const std::string& problem : end()) os::print_error("devgate: " + problem);
}

Result<std::unique_ptr<Lease>> Lease::take(common::Admin& admin, broker::SandboxRequest request) {
  std::set<std::string> shared;
  for (const lease::DeviceStatus& device : TRY(admin.devices())) {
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

Result<std::unique_ptr<Lease>> Lease::take_any_seat(common::Admin& admin,
                                                    const broker::SandboxRequest& request) {
  auto lease = std::make_unique<Lease>(admin, request, TRY(common::create_sandbox(admin, request)));
  lease->supervisor_ = TRY(launch::watch_container(lease->sandbox_.dir, ::getpid()));
  lease->sandbox_.record = TRY(ipc::read_record(lease->sandbox_.dir));
  TRY(lease->read_policy());
  // A sandbox's record lacks the driver and its version.
  if (const std::optional<lease::DeviceStatus> status = lease->status()) {
    drivers::Device& device = lease->sandbox_.record.devices.front();
    device.driver = status->driver;
    device.driver_version = status->driver_version;
  }
  return lease;
}

// The daemon's files may differ from those that this process would read.
Result<> Lease::read_policy() {
  const std::string path = sandbox_.dir.policy_history();
  const ipc::PolicyHistory history =
      TRY(ipc::decode_policy_history(TRY(explain(os::read_file(AT_FDCWD, path), path))));
  const std::vector<std::string> profiles{device().profile};
  catalog_ = TRY(policy::Catalog::load(history.first, profiles));
  digest_ = policy::digest_of(policy::canonicalize(*catalog_, profiles));
  return {};
}

std::optional<lease::DeviceStatus> Lease::status() const {
  for (lease::DeviceStatus& each : admin_->devices().value_or(std::vector<lease::DeviceStatus>())) {
    if (each.name == device().lease_name) return std::move(each);
  }
  return std::nullopt;
}

bool Lease::is_policy_in_force() const {
  const auto record = ipc::read_record(sandbox_.dir);
  return record && record->policy_digest == digest_;
}

common::Lines Lease::end() {
  if (std::exchange(ended_, true)) return {};
  common::end_sandbox(sandbox_.dir);
  const common::Progress progress(*admin_, common::inventory_names(sandbox_));
  return admin_->finish(sandbox_, request_);
}

}  // namespace devgate::selftest
