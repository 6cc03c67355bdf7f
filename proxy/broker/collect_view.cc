#include "proxy/broker/collect_view.h"

#include <fmt/core.h>

#include <future>
#include <mutex>
#include <thread>

#include "drivers/sysfs/mirror.h"
#include "drivers/sysfs/model_pci.h"
#include "proxy/os/privileges.h"

namespace devgate::broker {
namespace {

namespace fs = std::filesystem;

// A thread that a driver has blocked outlives its caller, so the two share this.
struct Reading {
  std::vector<drivers::LeasedHardware> devices;
  std::promise<Result<drivers::View>> outcome;
  std::mutex mutex;
  fs::path current;
};

// Capabilities belong to a thread, so the rest of the broker keeps its own.
Result<drivers::View> mirror_without_capabilities(const fs::path& sysfs, Reading& reading) {
  TRY(explain(os::drop_capabilities(), "dropping capabilities to read sysfs"));
  const drivers::Sysfs host(sysfs, [&](const fs::path& file) {
    const std::lock_guard lock(reading.mutex);
    reading.current = file;
  });
  drivers::View view;
  for (const drivers::LeasedHardware& device : reading.devices) drivers::mirror(host, device, view);
  return view;
}

Result<drivers::View> mirror_in_time(const fs::path& sysfs,
                                     const std::vector<drivers::LeasedHardware>& devices,
                                     std::chrono::milliseconds limit) {
  if (devices.empty()) return drivers::View();
  const auto reading = std::make_shared<Reading>();
  reading->devices = devices;
  auto outcome = reading->outcome.get_future();
  std::thread reader([reading, sysfs] {
    reading->outcome.set_value(mirror_without_capabilities(sysfs, *reading));
  });
  if (outcome.wait_for(limit) == std::future_status::ready) {
    reader.join();
    return outcome.get();
  }
  reader.detach();
  const std::lock_guard lock(reading->mutex);
  return fail(fmt::format(
      "the driver takes too long to answer a read of {}; if the device is well, list that name in "
      "its profile's sysfs.placeholders",
      reading->current.lexically_normal().native()));
}

}  // namespace

Result<drivers::View> collect_view(std::span<const drivers::Device> devices,
                                   std::span<const policy::Policy* const> policies,
                                   const fs::path& sysfs, std::chrono::milliseconds limit) {
  const drivers::Sysfs host(sysfs);
  std::vector<drivers::LeasedHardware> hardware;
  for (size_t at = 0; at < devices.size(); ++at) {
    if (!devices[at].model.empty()) continue;
    hardware.emplace_back(host, devices[at], policies[at]->profile, policies[at]->lease.seats > 1);
  }
  drivers::View view = TRY(mirror_in_time(sysfs, hardware, limit));
  for (const drivers::LeasedHardware& device : hardware) drivers::show_listed(host, device, view);
  for (const drivers::Device& device : devices) {
    view.add(device.sysfs);
    // It is writable until it has been opened for the worker.
    if (!device.memory_attribute.empty()) view.add_file(device.memory_attribute, "0\n", 0644);
    if (!device.model.empty()) drivers::show_bars(device, view);
  }
  for (const drivers::DeviceNode& node : view.described_nodes()) view.add_node(node);
  for (const drivers::Device& device : devices) {
    for (const drivers::DeviceNode& node : device.nodes) view.add_node(node);
  }
  return view;
}

}  // namespace devgate::broker
