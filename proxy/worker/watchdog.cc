#include "proxy/worker/watchdog.h"

#include "proxy/ipc/supervisor_protocol.h"
#include "proxy/os/socket.h"

namespace devgate::worker {
namespace {

supervisor::Hang hang_of(const gate::GrantedDevice& hung, gate::Devices devices) {
  const policy::Policy& policy = hung.policy();
  supervisor::Hang hang;
  size_t lock = 0;
  for (const auto& device : devices) {
    const std::string& name = device->description().lease_name;
    if (name.empty()) continue;
    const bool linked = &device->policy() == &policy && policy.profile.hand_over.linked &&
                        !policy.lease.may_split() &&
                        policy.lease.may_link(name, hung.description().lease_name);
    if (device.get() == &hung || linked) hang.locks |= uint64_t{1} << lock;
    ++lock;
  }
  return hang;
}

Refusal await_failure(drivers::Guard& guard) {
  for (;;) {
    std::this_thread::sleep_for(guard.health_period());
    const auto lock = guard.lock();
    if (Checked<> healthy = guard.check_health(); !healthy) return std::move(healthy).error();
  }
}

}  // namespace

Result<> start_watchdogs(const gate::Gate& gate, gate::AuditLog& audit, int channel) {
  for (const auto& device : gate.devices()) {
    if (device->guard() == nullptr || device->guard()->health_period().count() == 0) continue;
    TRY(explain(os::start_thread([&gate, &audit, channel, &watched = *device] {
                  const Refusal failure = await_failure(*watched.guard());
                  audit.denied({watched.description().name, "health", gate.policy_digest()},
                               failure);
                  std::ignore = os::send_message(channel, hang_of(watched, gate.devices()));
                }),
                "starting a watchdog"));
  }
  return {};
}

}  // namespace devgate::worker
