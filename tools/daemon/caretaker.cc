#include "tools/daemon/caretaker.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "tools/daemon/log.h"

namespace devgate {

Caretaker::Caretaker(const Running& running) : running_(running) {
  for (const SandboxState& sandbox : running_.broker()->survey())
    inherited_.insert(sandbox.record.id);
}

void Caretaker::log_endings(std::span<const SandboxState> live) {
  std::map<std::string, SandboxRecord> now;
  for (const SandboxState& sandbox : live) now[sandbox.record.id] = sandbox.record;
  for (const auto& [id, sandbox] : known_) {
    if (now.contains(id)) continue;
    const LogFields fields(sandbox);
    spdlog::info("sandbox {} has ended", id);
  }
  known_ = std::move(now);
}

void Caretaker::log_damage(std::span<const SandboxState> live) {
  std::set<std::string> now;
  for (const SandboxState& sandbox : live) {
    if (sandbox.damage.empty()) continue;
    now.insert(sandbox.record.id);
    const LogFields fields(sandbox.record);
    if (!damaged_.contains(sandbox.record.id))
      spdlog::warn("sandbox {}: {}", sandbox.record.id, sandbox.damage);
  }
  damaged_ = std::move(now);
}

bool Caretaker::look_around() {
  const auto broker = running_.broker();
  const std::vector<SandboxState> live = broker->survey();
  log_endings(live);
  log_damage(live);
  bool watching = false;
  std::set<std::string> ending;
  for (const SandboxState& sandbox : live) {
    const SandboxRecord& record = sandbox.record;
    watching |= inherited_.contains(record.id);
    // The kernel could give a removed device's number to another tenant's device.
    const auto gone =
        std::ranges::find_if(record.devices, [](const Device& device) { return has_gone(device); });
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

void Caretaker::log_inventory() {
  const auto devices = running_.broker()->devices();
  if (!devices) {
    spdlog::error("{}", devices.error().message);
    return;
  }
  std::map<std::string, std::string> now;
  for (const DeviceStatus& device : *devices) {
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

}  // namespace devgate
