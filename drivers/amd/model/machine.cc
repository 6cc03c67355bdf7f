#include "drivers/amd/model/machine.h"

namespace devgate::drivers::amd::model {

QueueRecord Queue::snapshot() const {
  QueueRecord now = record;
  now.packets = processor->completed();
  now.error_code = processor->error_code();
  return now;
}

Context::Context(Machine& owner, uint64_t id)
    : machine(owner),
      process(id),
      xnack(owner.options.xnack_by_default),
      events(owner.host, owner.has(kMinorWithEventAge)) {
  for (size_t gpu = 0; gpu < owner.options.gpus; ++gpu) devices.push_back({gpu, GpuVm(owner.host)});
}

SysResult<ProcessDevice*> Context::device(uint32_t gpu_id) {
  const auto gpu = machine.gpu_of(gpu_id);
  if (!gpu) return fail(EINVAL);
  return &devices.at(*gpu);
}

SysResult<ProcessDevice*> Context::bound_device(uint32_t gpu_id, int unbound) {
  ProcessDevice* found = TRY(device(gpu_id));
  if (!found->render_file) return fail(unbound);
  return found;
}

SysResult<Buffer*> Context::buffer(uint64_t handle, int unknown) {
  auto& buffers = TRY(device(gpu_id_in(handle)))->buffers;
  const auto found = buffers.find(static_cast<uint32_t>(handle));
  if (found == buffers.end()) return fail(unknown);
  return &found->second;
}

Machine::Machine(Chip chip, ModelHost& model_host, const Options& chosen)
    : host(model_host), spec(spec_of(chip)), options(chosen) {
  journal.vram_bytes.resize(options.gpus);
}

std::optional<size_t> Machine::gpu_of(uint32_t gpu_id) const {
  for (size_t gpu = 0; gpu < options.gpus; ++gpu) {
    if (gpu_id_of(gpu) == gpu_id) return gpu;
  }
  return std::nullopt;
}

std::optional<uint64_t> Machine::whole_pages(uint64_t size) const {
  const auto padded = checked_add(size, options.page_size - 1);
  if (!padded) return std::nullopt;
  return *padded - *padded % options.page_size;
}

void Machine::note_call(Call::Kind kind, uint32_t nr) {
  if (journal.calls.size() == kJournalDepth) journal.calls.pop_front();
  journal.calls.push_back({kind, host.current_process(), nr, {}});
  ++journal.call_count;
}

}  // namespace devgate::drivers::amd::model
