#include "drivers/amd/model/scheduler.h"

#include <chrono>
#include <system_error>

namespace devgate::drivers::amd::model {
namespace {

constexpr std::chrono::milliseconds kPollPeriod{1};

void report(Context& context, ProcessDevice& device, const VmFault& fault) {
  ++context.machine.journal.vm_faults;
  device.faulted = true;
  context.events.report(
      {.failure = {.NotPresent = fault.read_only ? 0U : 1U, .ReadOnly = fault.read_only ? 1U : 0U},
       .va = page_floor(fault.va),
       .gpu_id = gpu_id_of(device.gpu)});
}

void run(Context& context, Queue& queue) {
  if (!queue.runs()) return;
  if (const GpuResult<> ran = queue.processor->run(); !ran) {
    report(context, *queue.device, ran.error());
  } else if (queue.processor->has_work() && !std::exchange(context.machine.stalled, true)) {
    context.machine.on_stall.notify_one();
  }
}

void poll(Machine& machine, const std::stop_token& stop) {
  std::unique_lock lock(machine.mutex);
  while (machine.on_stall.wait(lock, stop, [&] { return machine.stalled; })) {
    machine.on_stall.wait_for(lock, stop, kPollPeriod, [] { return false; });
    if (stop.stop_requested()) return;
    ++machine.journal.polls;
    machine.stalled = false;
    for (const auto& [process, context] : machine.contexts) {
      for (auto& [id, queue] : context->queues) run(*context, queue);
    }
  }
}

}  // namespace

SysResult<> start_poller(Machine& machine) {
  if (machine.poller.joinable()) return {};
  try {
    machine.poller = std::jthread([&machine](const std::stop_token& stop) { poll(machine, stop); });
  } catch (const std::system_error&) {
    return fail(ENOMEM);
  }
  return {};
}

void load_queue(Context& context, Queue& queue) {
  if (queue.active() && queue.record.cu_mask.empty()) queue.record.was_active_unmasked = true;
  if (!queue.runs()) return;
  if (const GpuResult<> loaded = queue.processor->load(); !loaded) {
    report(context, *queue.device, loaded.error());
  }
  run(context, queue);
}

void ring_doorbell(Context& context, ProcessDevice& device, uint32_t slot, uint64_t value) {
  const auto found = device.doorbells.find(slot);
  if (found == device.doorbells.end() || !found->second->runs()) return;
  found->second->processor->note_doorbell(value);
  run(context, *found->second);
}

}  // namespace devgate::drivers::amd::model
