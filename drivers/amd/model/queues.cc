// The ioctls that make, change and destroy queues.
#include <algorithm>
#include <bit>

#include "drivers/amd/model/handlers.h"
#include "drivers/amd/model/lowest_free.h"
#include "drivers/amd/model/packet_processor.h"
#include "drivers/amd/model/scheduler.h"
#include "drivers/amd/model/sdma_processor.h"

namespace devgate::drivers::amd::model {
namespace {

constexpr int kEnotsupp = 524;  // a kernel-internal errno that the driver leaks
constexpr uint32_t kMinorWithXccs = 14;
constexpr uint32_t kMinorWithBufferChecks = 17;
constexpr uint32_t kFirstSdmaSlot = 0x100;
constexpr uint32_t kMostCuMaskBits = 1024;

bool is_compute(uint32_t type) {
  return type == KFD_IOC_QUEUE_TYPE_COMPUTE || type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL;
}

std::unique_ptr<RingProcessor> make_processor(uint32_t type, GpuVm& vm, Events& events,
                                              const Ring& ring) {
  if (is_compute(type)) return std::make_unique<PacketProcessor>(vm, events, ring);
  return std::make_unique<SdmaProcessor>(vm, events, ring);
}

// Makes the checks that CREATE_QUEUE and UPDATE_QUEUE share. Returns the percentage.
template <class Args>
SysResult<uint32_t> check_properties(const Machine& machine, Args& args) {
  const uint32_t percentage = args.queue_percentage & (machine.has(kMinorWithXccs) ? 0xffU : ~0U);
  if (percentage > KFD_MAX_QUEUE_PERCENTAGE) return fail(EINVAL);
  if (args.queue_priority > KFD_MAX_QUEUE_PRIORITY) return fail(EINVAL);
  if (args.ring_base_address >= kGpuVmAperture.end) return fail(EFAULT);
  if (args.ring_size != 0 && !std::has_single_bit(args.ring_size)) return fail(EINVAL);
  args.ring_size = std::max(args.ring_size, KFD_MIN_QUEUE_RING_SIZE);
  return percentage;
}

SysResult<> check_addresses_and_type(const Machine& machine,
                                     const kfd_ioctl_create_queue_args& args) {
  if (std::max({args.read_pointer_address, args.write_pointer_address, args.eop_buffer_address,
                args.ctx_save_restore_address}) >= kGpuVmAperture.end) {
    return fail(EFAULT);
  }
  if (args.queue_type <= KFD_IOC_QUEUE_TYPE_SDMA_XGMI) return {};
  if (args.queue_type != KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID ||
      !machine.has(kMinorWithSdmaEngineId)) {
    return fail(kEnotsupp);
  }
  if (args.sdma_engine_id >= kSdmaEngines + machine.spec.num_sdma_xgmi_engines) return fail(EINVAL);
  return {};
}

SysResult<> hold_ring(Queue& queue, uint64_t address, uint64_t size) {
  TRY(queue.device->vm.hold(address, size));
  if (queue.held_ring != 0) queue.device->vm.release(queue.held_ring);
  queue.held_ring = address;
  return {};
}

SysResult<> hold_buffers(const Machine& machine, const kfd_ioctl_create_queue_args& args,
                         Queue& queue) {
  const auto hold = [&](uint64_t address, uint64_t size) -> SysResult<> {
    const auto pages = machine.whole_pages(size);
    if (!pages) return fail(EINVAL);
    TRY(queue.device->vm.hold(address, *pages));
    queue.held.push_back(address);
    return {};
  };
  TRY(hold(args.write_pointer_address, sizeof(uint64_t)));
  TRY(hold(args.read_pointer_address, sizeof(uint64_t)));
  TRY(hold_ring(queue, args.ring_base_address, args.ring_size));
  if (!is_compute(args.queue_type)) return {};

  if (args.eop_buffer_address != 0) {
    if (args.eop_buffer_size < kEopBufferSize) return fail(EINVAL);
    TRY(hold(args.eop_buffer_address, args.eop_buffer_size));
  }
  const Spec& spec = machine.spec;
  if (args.ctl_stack_size != spec.ctl_stack_size) return fail(EINVAL);
  if (args.ctx_save_restore_size < spec.cwsr_size) return fail(EINVAL);
  return hold(args.ctx_save_restore_address,
              (uint64_t{args.ctx_save_restore_size} + spec.debug_memory_size) * spec.num_xcc);
}

void release_buffers(const Queue& queue) {
  for (const uint64_t address : queue.held) queue.device->vm.release(address);
  if (queue.held_ring != 0) queue.device->vm.release(queue.held_ring);
}

SysResult<> admit(const Machine& machine, const kfd_ioctl_create_queue_args& args, Queue& queue) {
  if (machine.has(kMinorWithBufferChecks)) TRY(hold_buffers(machine, args, queue));
  if (queue.device->doorbells.size() >= machine.spec.max_queues) return fail(ENOSPC);
  return {};
}

SysResult<Queue*> find_queue(Context& context, uint32_t id, int unknown) {
  const auto found = context.queues.find(id);
  if (found == context.queues.end()) return fail(unknown);
  return &found->second;
}

void destroy(Context& context, const Queue& queue) {
  auto& past = context.machine.journal.queues;
  if (past.size() == kJournalDepth) past.pop_front();
  past.emplace_back(queue.snapshot()).destroyed = true;
  release_buffers(queue);
  queue.device->doorbells.erase(queue.slot);
  context.queues.erase(past.back().queue_id);
}

}  // namespace

SysResult<> serve(Context& context, kfd_ioctl_create_queue_args& args) {
  Machine& machine = context.machine;
  const uint32_t percentage = TRY(check_properties(machine, args));
  TRY(check_addresses_and_type(machine, args));
  ProcessDevice& device = *TRY(context.bound_device(args.gpu_id, ESRCH));
  TRY(start_poller(machine));

  const uint32_t id = lowest_free(context.queues);
  const Ring ring{args.ring_base_address, args.ring_size, args.read_pointer_address,
                  args.write_pointer_address};
  Queue made{
      .record = {context.process, id, args.gpu_id, args.queue_type, percentage,
                 args.queue_priority},
      .device = &device,
      .slot = lowest_free(device.doorbells, is_compute(args.queue_type) ? 0 : kFirstSdmaSlot),
      .processor = make_processor(args.queue_type, device.vm, context.events, ring)};
  if (const SysResult<> admitted = admit(machine, args, made); !admitted) {
    release_buffers(made);
    return admitted;
  }

  Queue& queue = context.queues.emplace(id, std::move(made)).first->second;
  device.doorbells[queue.slot] = &queue;
  if (context.xnack) machine.journal.record(Harm::kXnack);
  args.queue_id = id;
  args.doorbell_offset =
      mmap_offset_of(MmapType::kDoorbell, args.gpu_id) | queue.slot * sizeof(uint64_t);
  load_queue(context, queue);
  return {};
}

SysResult<> serve(Context& context, kfd_ioctl_destroy_queue_args& args) {
  destroy(context, *TRY(find_queue(context, args.queue_id, EINVAL)));
  return {};
}

void destroy_all_queues(Context& context) {
  while (!context.queues.empty()) destroy(context, context.queues.begin()->second);
}

SysResult<> serve(Context& context, kfd_ioctl_update_queue_args& args) {
  const uint32_t percentage = TRY(check_properties(context.machine, args));
  Queue& queue = *TRY(find_queue(context, args.queue_id, EFAULT));
  if (context.machine.has(kMinorWithBufferChecks) && args.ring_base_address != 0 &&
      !hold_ring(queue, args.ring_base_address, args.ring_size)) {
    return fail(EFAULT);
  }
  queue.processor->move_ring(args.ring_base_address, args.ring_size);
  queue.record.percentage = percentage;
  queue.record.priority = args.queue_priority;
  load_queue(context, queue);
  return {};
}

SysResult<> serve(Context& context, kfd_ioctl_set_cu_mask_args& args) {
  if (args.num_cu_mask == 0 || args.num_cu_mask % 32 != 0) return fail(EINVAL);
  std::vector<uint32_t> mask(std::min(args.num_cu_mask, kMostCuMaskBits) / 32);
  TRY(context.machine.host.copy_from_user(std::as_writable_bytes(std::span(mask)),
                                          args.cu_mask_ptr));
  Queue& queue = *TRY(find_queue(context, args.queue_id, EFAULT));
  queue.record.cu_mask = std::move(mask);
  load_queue(context, queue);
  return {};
}

}  // namespace devgate::drivers::amd::model
