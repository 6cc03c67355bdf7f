#include "proxy/broker/lease_events.h"

#include <fmt/core.h>

#include "proxy/escort/supervisor_protocol.h"

namespace devgate {
namespace {

std::string_view describe(escort::Ending ending) {
  switch (ending) {
    case escort::Ending::kExited:
      return "its program ended";
    case escort::Ending::kAsked:
      return "it was told to end";
    case escort::Ending::kDeviceHung:
      return "a device hung";
    case escort::Ending::kTracerDied:
      return "its tracer died";
    default:
      return "its worker died";
  }
}

}  // namespace

void note_for_each_device(Event event, const SandboxRecord& sandbox, const EventLog& events) {
  event.sandbox = sandbox.id;
  event.tenant = sandbox.tenant;
  event.container = sandbox.container;
  event.pod = sandbox.pod;
  event.policy = sandbox.policy_digest;
  if (sandbox.devices.empty()) events.add(event);  // its record is damaged
  for (const Device& device : sandbox.devices) {
    event.device = device.lease_name.empty() ? device.name : device.lease_name;
    event.shown_as = device.name;
    event.profile = device.profile;
    if (!device.lease_name.empty()) event.seat = device.seat;
    events.add(event);
    event.seat.reset();
  }
}

void note_grants(const SandboxRecord& sandbox, const EventLog& events) {
  note_for_each_device({.kind = "grant", .user = sandbox.caller.value_or(::geteuid())}, sandbox,
                       events);
}

void note_releases(const SandboxRecord& sandbox, const SandboxFolder& folder,
                   const EventLog& events) {
  Event event{.kind = "release",
              .user = sandbox.caller.value_or(::geteuid()),
              .detail = "it failed to start or was killed, by this time at the latest"};
  const std::string last_word = read_file(AT_FDCWD, folder.alive_lock()).value_or("");
  if (const auto status = status_at(AT_FDCWD, folder.alive_lock()); status && !last_word.empty()) {
    event.detail = describe(static_cast<escort::Ending>(last_word.front()));
    // A file's time lags by up to a tick, and so could lie before the grant.
    constexpr std::chrono::milliseconds kLongestTick{10};
    const Time written(std::chrono::seconds(status->st_mtim.tv_sec) +
                       std::chrono::microseconds(status->st_mtim.tv_nsec / 1000));
    event.time = std::min(event.time, written + kLongestTick);
  }
  if (const auto file = open_file(folder.counters(), O_RDONLY | O_NONBLOCK)) {
    const Counters counters = read_counters(file->get());
    event.detail += fmt::format("; {} of {} requests refused", counters.denials, counters.calls);
    if (counters.unrecorded > 0)
      event.detail += fmt::format(", {} not recorded", counters.unrecorded);
  }
  note_for_each_device(std::move(event), sandbox, events);
}

}  // namespace devgate
