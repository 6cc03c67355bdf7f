#include "tools/common/progress.h"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>

#include "proxy/os/print_error.h"

namespace devgate::common {
namespace {

constexpr std::chrono::seconds kPollingPeriod{1};
constexpr uint64_t kSecondsBetweenRepeats = 10;

bool could_mean(const std::string& spec, const lease::DeviceStatus& device) {
  const auto ends_so = [&](const std::string& name) { return name.ends_with(spec); };
  return device.name == spec || device.name.starts_with(spec + "#") ||
         (device.kind == spec && !device.model) || std::ranges::any_of(device.nodes, ends_so) ||
         std::ranges::any_of(device.pci_addresses, ends_so);
}

bool slept_through(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, kPollingPeriod, [] { return false; });
  return !stop.stop_requested();
}

void follow(const std::stop_token& stop, Admin& admin, const Lines& specs) {
  std::map<std::string, std::pair<std::string, uint64_t>> said;
  while (slept_through(stop)) {
    for (const lease::DeviceStatus& device :
         admin.devices().value_or(std::vector<lease::DeviceStatus>())) {
      if (device.state != "releasing" && device.state != "handing-over") continue;
      if (std::ranges::none_of(specs, [&](const auto& spec) { return could_mean(spec, device); })) {
        continue;
      }
      const std::pair news{device.detail, device.seconds / kSecondsBetweenRepeats};
      if (std::exchange(said[device.name], news) == news) continue;
      os::print_error(
          fmt::format("devgate: {}: {}{}", device.name, device.detail,
                      device.seconds == 0 ? "" : fmt::format(" ({} s)", device.seconds)));
    }
  }
}

}  // namespace

Progress::Progress(Admin& admin, Lines specs)
    : thread_(os::with_signals_blocked(
          [&] { return std::jthread(&follow, std::ref(admin), std::move(specs)); })) {}

Lines inventory_names(const broker::SandboxState& sandbox) {
  Lines names;
  for (const drivers::Device& device : sandbox.record.devices) {
    names.push_back(device.lease_name.empty() ? device.name : device.lease_name);
  }
  return names;
}

}  // namespace devgate::common
