#include "tools/devgated/reconciler.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "tools/devgated/log.h"

namespace devgate::daemon {

Reconciler::Reconciler(const DaemonState& daemon_state) : daemon_state_(daemon_state) {
  for (const broker::SandboxState& sandbox : daemon_state_.broker()->list_and_gc())
    inherited_.insert(sandbox.record.id);
}

void Reconciler::log_endings(std::span<const broker::SandboxState> live) {
  std::map<std::string, ipc::SandboxRecord> now;
  for (const broker::SandboxState& sandbox : live) now[sandbox.record.id] = sandbox.record;
  for (const auto& [id, sandbox] : known_) {
    if (now.contains(id)) continue;
    const LogFields fields(sandbox);
    spdlog::info("sandbox {} has ended", id);
  }
  known_ = std::move(now);
}

void Reconciler::log_damage(std::span<const broker::SandboxState> live) {
  std::set<std::string> now;
  for (const broker::SandboxState& sandbox : live) {
    if (sandbox.damage.empty()) continue;
    now.insert(sandbox.record.id);
    const LogFields fields(sandbox.record);
    if (!damaged_.contains(sandbox.record.id))
      spdlog::warn("sandbox {}: {}", sandbox.record.id, sandbox.damage);
  }
  damaged_ = std::move(now);
}

bool Reconciler::run_pass() {
  const auto broker = daemon_state_.broker();
  const std::vector<broker::SandboxState> live = broker->list_and_gc();
  log_endings(live);
  log_damage(live);
  bool watching = false;
  std::set<std::string> ending;
  for (const broker::SandboxState& sandbox : live) {
    const ipc::SandboxRecord& record = sandbox.record;
    watching |= inherited_.contains(record.id);
    // The kernel could give a removed device's number to another tenant's device.
    const auto gone = std::ranges::find_if(
        record.devices, [](const drivers::Device& device) { return drivers::has_gone(device); });
    if (gone == record.devices.end()) continue;
    if (!ending_.contains(record.id)) {
      const LogFields fields(record);
      spdlog::warn("ending sandbox {}: {} was removed or unbound", record.id, gone->name);
    }
    if (ending_.contains(record.id) || broker->end(sandbox, {})) ending.insert(record.id);
    watching = true;
  }
  ending_ = std::move(ending);
  const Result<bool> busy = broker->start_hand_overs();
  const std::string problem = busy ? "" : busy.error().message;
  if (std::exchange(problem_, problem) != problem && !busy)
    spdlog::error("a hand-over cannot start: {}", problem);
  return busy.value_or(true) || watching;
}

void Reconciler::log_inventory() {
  const auto devices = daemon_state_.broker()->devices();
  if (!devices) {
    spdlog::error("{}", devices.error().message);
    return;
  }
  std::map<std::string, std::string> now;
  for (const lease::DeviceStatus& device : *devices) {
    const bool ailing = device.state == "unusable" || device.state == "quarantined";
    // Devices that are named by node are listed only while they are in use.
    if (!ailing && !device.model && device.driver.empty()) continue;
    const std::string news =
        ailing ? device.state + ": " + device.detail : "usable, as " + device.kind;
    if (logged_[device.name] != news) {
      const LogFields name("DEVICE", device.name);
      const LogFields state("STATE", device.state);
      spdlog::log(ailing ? spdlog::level::warn : spdlog::level::info, "{} is {}", device.name,
                  news);
    }
    now[device.name] = news;
  }
  for (const auto& [name, news] : logged_) {
    const LogFields device("DEVICE", name);
    if (!now.contains(name)) spdlog::info("{} is no longer listed", name);
  }
  logged_ = std::move(now);
}

}  // namespace devgate::daemon
