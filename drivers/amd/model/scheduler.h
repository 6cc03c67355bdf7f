// Decides when a queue's packets are processed. The caller holds the lock.
#pragma once

#include "drivers/amd/model/machine.h"

namespace devgate::drivers::amd::model {

// Starts the thread that watches stalled queues, so that a doorbell write never has to.
SysResult<> start_poller(Machine& machine);

// Call this after the queue is created or changed.
void load_queue(Context& context, Queue& queue);

// Does whatever can be done at once, on the caller's thread.
void ring_doorbell(Context& context, ProcessDevice& device, uint32_t slot, uint64_t value);

}  // namespace devgate::drivers::amd::model
