// A sandbox's entries in the event log. Each event has one record for each of its devices.
#pragma once

#include "proxy/broker/folder.h"
#include "proxy/events/event_log.h"

namespace devgate {

void note_grants(const SandboxRecord& sandbox, const EventLog& events);

// The records have the sandbox's totals, and the time and cause that its supervisor left on disk.
void note_releases(const SandboxRecord& sandbox, const SandboxFolder& folder,
                   const EventLog& events);

void note_for_each_device(Event event, const SandboxRecord& sandbox, const EventLog& events);

}  // namespace devgate
