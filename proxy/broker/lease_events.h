// What the log of events says of a sandbox: one record for each of its devices.
#pragma once

#include "proxy/broker/folder.h"
#include "proxy/events/event_log.h"

namespace devgate {

void note_grants(const SandboxRecord& sandbox, const EventLog& events);

// With the time and the cause that its escort left in `folder`, and its totals.
void note_releases(const SandboxRecord& sandbox, const SandboxFolder& folder,
                   const EventLog& events);

void note_for_each_device(Event event, const SandboxRecord& sandbox, const EventLog& events);

}  // namespace devgate
