#include "proxy/broker/leases.h"

#include <fmt/core.h>

#include <algorithm>

#include "drivers/discovery.h"
#include "proxy/os/files.h"

namespace devgate {
namespace {

namespace fs = std::filesystem;

// One place for the whole host, whatever a broker's state folder is.
constexpr std::string_view kHardwareLocks = "/run/devgate/locks";

// False if it is taken.
Result<bool> try_lock(const fs::path& folder, std::string name, Leases& leases) {
  std::ranges::replace(name, '/', '!');
  const std::string path = folder / name;
  TRY(explain(make_folders(folder, 0700), folder.native()));
  UniqueFd lock = TRY(explain(open_file(path, O_RDONLY | O_CREAT, 0600), path));
  const auto locked = lock_file(lock.get(), false);
  if (!locked && locked.error() == Errno{EWOULDBLOCK}) return false;
  TRY(explain(locked, path));
  leases.locks.push_back(std::move(lock));
  return true;
}

tl::unexpected<Error> not_offered(const std::string& spec) {
  return fail(fmt::format("{}: not among the devices that the daemon offers", spec));
}

tl::unexpected<Error> in_use(const std::string& spec) {
  return fail(fmt::format("{}: in use by another sandbox, or named twice", spec));
}

Result<> lease_model(const Model& model, const Inventory& inventory, Leases& leases) {
  const std::string name(model.name);
  if (!inventory.offered.empty()) {
    const auto count = std::ranges::count(inventory.offered, name);
    if (count == 0) return not_offered(name);
    int index = 0;
    while (!TRY(try_lock(inventory.model_locks, fmt::format("{}#{}", name, index), leases))) {
      if (++index == count) return in_use(name);
    }
  }
  const Policy* policy = inventory.catalog.find(model.profile);
  if (policy == nullptr) return fail(fmt::format("{}: its profile is missing", name));
  leases.devices.push_back(describe_model(model, policy->profile, leases.devices));
  return {};
}

bool is_offered(const Device& device, const Inventory& inventory) {
  return inventory.offered.empty() ||
         std::ranges::any_of(inventory.offered, [&](const std::string& spec) {
           const auto devices = find_devices(spec, inventory.catalog);
           return devices && std::ranges::count(*devices, device.name, &Device::name) > 0;
         });
}

Result<> lease_hardware(const std::string& spec, const Inventory& inventory, Leases& leases) {
  std::vector<Device> candidates = TRY(find_devices(spec, inventory.catalog));
  if (::geteuid() != 0) return fail(spec + ": only root can grant hardware; models need no root");
  std::erase_if(candidates, [&](const Device& device) { return !is_offered(device, inventory); });
  if (candidates.empty()) return not_offered(spec);
  for (Device& device : candidates) {
    if (!TRY(try_lock(kHardwareLocks, device.name, leases))) continue;
    leases.devices.push_back(std::move(device));
    return {};
  }
  return in_use(spec);
}

}  // namespace

Result<> check_inventory(const Inventory& inventory) {
  for (const std::string& spec : inventory.offered) {
    if (find_model(spec) == nullptr) TRY(find_devices(spec, inventory.catalog));
  }
  return {};
}

Result<Leases> lease(std::span<const std::string> specs, const Inventory& inventory) {
  constexpr size_t kMaxDevices = 64;
  if (specs.empty() || specs.size() > kMaxDevices) return fail("name 1 to 64 devices");
  // Hardware has its paths already; models take those that are left.
  Leases leases;
  for (const std::string& spec : specs) {
    if (find_model(spec) == nullptr) TRY(lease_hardware(spec, inventory, leases));
  }
  for (const std::string& spec : specs) {
    if (const Model* model = find_model(spec)) TRY(lease_model(*model, inventory, leases));
  }
  return leases;
}

}  // namespace devgate
