#include "proxy/broker/lease_events.h"

#include <fmt/core.h>

#include "proxy/ipc/supervisor_protocol.h"

namespace devgate::lease {
namespace {

std::string_view describe(supervisor::EndReason ending) {
  switch (ending) {
    case supervisor::EndReason::kExited:
      return "its program ended";
    case supervisor::EndReason::kAsked:
      return "it was told to end";
    case supervisor::EndReason::kDeviceHung:
      return "a device hung";
    case supervisor::EndReason::kTracerDied:
      return "its tracer died";
    default:
      return "its worker died";
  }
}

}  // namespace

void note_for_each_device(events::Event event, const ipc::SandboxRecord& sandbox,
                          const events::EventLog& events) {
  event.sandbox = sandbox.id;
  event.tenant = sandbox.tenant;
  event.container = sandbox.container;
  event.pod = sandbox.pod;
  event.policy = sandbox.policy_digest;
  if (sandbox.devices.empty()) events.add(event);  // its record is damaged
  for (const drivers::Device& device : sandbox.devices) {
    event.device = device.lease_name.empty() ? device.name : device.lease_name;
    event.shown_as = device.name;
    event.profile = device.profile;
    if (!device.lease_name.empty()) event.seat = device.seat;
    events.add(event);
    event.seat.reset();
  }
}

void note_grants(const ipc::SandboxRecord& sandbox, const events::EventLog& events) {
  note_for_each_device({.kind = "grant", .user = sandbox.caller.value_or(::geteuid())}, sandbox,
                       events);
}

void note_releases(const ipc::SandboxRecord& sandbox, const ipc::SandboxDir& dir,
                   const events::EventLog& events) {
  events::Event event{.kind = "release",
                      .user = sandbox.caller.value_or(::geteuid()),
                      .detail = "it failed to start or was killed, by this time at the latest"};
  const std::string exit_cause = os::read_file(AT_FDCWD, dir.alive_lock()).value_or("");
  if (const auto status = os::status_at(AT_FDCWD, dir.alive_lock());
      status && !exit_cause.empty()) {
    event.detail = describe(static_cast<supervisor::EndReason>(exit_cause.front()));
    // A file's time lags by up to a tick, and so could lie before the grant.
    constexpr std::chrono::milliseconds kLongestTick{10};
    const os::Time written(std::chrono::seconds(status->st_mtim.tv_sec) +
                           std::chrono::microseconds(status->st_mtim.tv_nsec / 1000));
    event.time = std::min(event.time, written + kLongestTick);
  }
  if (const auto file = os::open_file(dir.counters(), O_RDONLY | O_NONBLOCK)) {
    const ipc::Counters counters = ipc::read_counters(file->get());
    event.detail += fmt::format("; {} of {} requests refused", counters.denials, counters.calls);
    if (counters.unrecorded > 0)
      event.detail += fmt::format(", {} not recorded", counters.unrecorded);
  }
  note_for_each_device(std::move(event), sandbox, events);
}

}  // namespace devgate::lease
