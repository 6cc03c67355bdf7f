// A sandbox's entries in the event log. Each event has one record for each of its devices.
#pragma once

#include "proxy/broker/events/event_log.h"
#include "proxy/ipc/sandbox_dir.h"

namespace devgate::lease {

void note_grants(const ipc::SandboxRecord& sandbox, const events::EventLog& events);

// The records have the sandbox's totals, and the time and cause that its supervisor left on disk.
void note_releases(const ipc::SandboxRecord& sandbox, const ipc::SandboxDir& dir,
                   const events::EventLog& events);

void note_for_each_device(events::Event event, const ipc::SandboxRecord& sandbox,
                          const events::EventLog& events);

}  // namespace devgate::lease
