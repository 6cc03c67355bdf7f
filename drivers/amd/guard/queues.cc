#include "drivers/amd/guard/queues.h"

#include <fmt/core.h>

#include "drivers/amd/guard/backing_pages.h"
#include "drivers/amd/guard/save_area.h"

namespace devgate::drivers::amd::guard {
namespace {

using CreateArgs = kfd_ioctl_create_queue_args;
using Mask = std::vector<uint32_t>;

constexpr uint32_t kPercentageBits = 0xff;

Checked<std::shared_ptr<Queue>> queue_named(const Call& call, uint32_t id) {
  if (call.context.queues.contains(id)) return call.context.queues.at(id);
  return refuse(kNoHandle, fmt::format("queue_id={}", id));
}

// The sandbox counts its compute units from 0. `wants` says which of them it chooses.
template <class Wants>
Mask driver_cu_mask(Extent granted, const Wants& wants) {
  Mask mask((granted.end + 31) / 32);
  for (uint64_t unit = granted.start; unit < granted.end; ++unit) {
    if (wants(unit - granted.start)) mask[unit / 32] |= 1U << (unit % 32);
  }
  return mask;
}

SysResult<> apply_mask(DriverFile& file, uint32_t queue_id, Mask mask) {
  TRY(call_driver(file, AMDKFD_IOC_SET_CU_MASK,
                  kfd_ioctl_set_cu_mask_args{queue_id, static_cast<uint32_t>(mask.size() * 32),
                                             address_in(mask)}));
  return {};
}

// Only an AQL queue has several producers. Its index is out of reach if it lies in hidden VRAM.
SysResult<DmaMemory> write_index_of(const Call& call, const CreateArgs& made) {
  const uint64_t address = made.write_pointer_address;
  if (made.queue_type != KFD_IOC_QUEUE_TYPE_COMPUTE_AQL || address % sizeof(uint64_t) != 0)
    return DmaMemory{};
  for (const auto& [handle, buffer] : call.context.buffers) {
    const uint64_t inside = address - buffer->asked.va_addr;
    if (inside >= buffer->bytes || !buffer->mapped_on.contains(made.gpu_id)) continue;
    if (buffer->host_pages.owner)
      return DmaMemory{buffer->host_pages.address + inside, buffer->host_pages.owner};
    if (!buffer->memory) break;
    const Pages page{{0, kPageSize}, buffer->memory->descriptor(), page_floor(inside)};
    return call.process.reach({inside % kPageSize, buffer->memory, {page}}, kRead);
  }
  return DmaMemory{};
}

// A masked queue is created inactive, so that it never runs on all compute units.
SysResult<> start(const Call& call, const Queue& queue, const CreateArgs& made,
                  uint32_t percentage) {
  if (queue.units) {
    TRY(apply_mask(call.file, made.queue_id,
                   driver_cu_mask(*queue.units, [](uint64_t) { return true; })));
    TRY(call_driver(call.file, AMDKFD_IOC_UPDATE_QUEUE,
                    kfd_ioctl_update_queue_args{made.ring_base_address, made.queue_id,
                                                made.ring_size, percentage, made.queue_priority}));
  }
  return TRY(relay_of(call, *queue.gpu))->watch(queue.doorbell, TRY(write_index_of(call, made)));
}

// The word after an SDMA queue's read pointer counts its activity. The driver reads it with the
// CPU when the queue is destroyed, and logs an error on the host if it cannot.
Checked<uint64_t> counter_of(uint64_t read_pointer) {
  constexpr Extent kMappable{0x1'0000, (uint64_t{1} << 47) - kPageSize};
  const auto words = Extent::of(read_pointer, 2 * sizeof(uint64_t));
  if (!words || !kMappable.contains(*words) || read_pointer % sizeof(uint64_t) != 0)
    return refuse(kReadPointer, fmt::format("read_pointer_address={:#x}", read_pointer));
  return read_pointer + sizeof(uint64_t);
}

SysResult<> destroy(const Call& call, const Queue& queue, uint32_t queue_id) {
  // A failure is ignored. It would tell the sandbox where the executor has its own memory.
  std::shared_ptr<const void> page;
  if (queue.counter)
    page = call.process.map_zero_page(page_floor(*queue.counter)).value_or(nullptr);
  TRY(call_driver(call.file, AMDKFD_IOC_DESTROY_QUEUE, kfd_ioctl_destroy_queue_args{queue_id}));
  return {};
}

// The driver drops a queue even if it could not preempt it.
bool is_gone(const SysResult<>& destroyed) {
  return destroyed || destroyed.error() == Errno{ETIME} || destroyed.error() == Errno{EIO};
}

// Frees the resources of a queue that does not exist in the driver.
void release(const Call& call, const std::shared_ptr<Queue>& queue) {
  if (queue->save_area && !free_save_area(call.file, *queue->gpu, *queue->save_area)) {
    call.context.abandoned.push_back(queue);
  }
}

SysResult<CreateArgs> make_inactive(const Call& call, Queue& queue, CreateArgs request) {
  if (queue.units) request.queue_percentage &= ~kPercentageBits;
  if (queue.save_area) TRY(make_save_area(call.file, *queue.gpu, *queue.save_area, request));
  return call_driver(call.file, AMDKFD_IOC_CREATE_QUEUE, request);
}

SysResult<> create(const Call& call, const std::shared_ptr<Queue>& queue, CreateArgs asked) {
  const auto made = make_inactive(call, *queue, asked);
  if (!made) {
    release(call, queue);
    return tl::unexpected(made.error());
  }
  queue->doorbell = made->doorbell_offset % kDoorbellBytes;
  if (const auto started = start(call, *queue, *made, asked.queue_percentage); !started) {
    if (is_gone(destroy(call, *queue, made->queue_id))) {
      release(call, queue);
    } else {
      call.context.abandoned.push_back(queue);
    }
    return started;
  }
  call.context.queues[made->queue_id] = queue;
  asked.queue_id = made->queue_id;
  asked.doorbell_offset = made->doorbell_offset;
  asked.ring_size = made->ring_size;
  call.put(asked);
  return {};
}

// A priority above the driver's own limit is left unchanged, so that the driver refuses it.
uint32_t capped(uint32_t priority, const Gpu& gpu) {
  return priority > KFD_MAX_QUEUE_PRIORITY ? priority : std::min(priority, gpu.share.max_priority);
}

}  // namespace

Checked<Disposition> create_queue(const Call& call, RequestServices& services) {
  auto asked = call.given<CreateArgs>();
  Gpu& gpu = *TRY(call.resources.gpu(asked.gpu_id));
  const bool copies = asked.queue_type == KFD_IOC_QUEUE_TYPE_SDMA ||
                      asked.queue_type == KFD_IOC_QUEUE_TYPE_SDMA_XGMI ||
                      asked.queue_type == KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID;
  const auto queue = std::make_shared<Queue>();
  queue->gpu = &gpu;
  queue->charge = TRY(gpu.queues.take(1));
  if (copies) {
    queue->counter = TRY(counter_of(asked.read_pointer_address));
  } else if (gpu.share.compute_units) {
    queue->units = gpu.share.compute_units;
    queue->save_area = TRY(plan_save_area(call, gpu));
  } else {
    TRY(check_control_stack(call, gpu, asked.ctl_stack_size));
  }
  asked.queue_priority = capped(asked.queue_priority, gpu);
  return run_instead(services, [=] { return create(call, queue, asked); });
}

Checked<Disposition> destroy_queue(const Call& call, RequestServices& services) {
  const auto asked = call.given<kfd_ioctl_destroy_queue_args>();
  const auto queue = TRY(queue_named(call, asked.queue_id));
  return run_instead(services, [=]() -> SysResult<> {
    const SysResult<> destroyed = destroy(call, *queue, asked.queue_id);
    if (!is_gone(destroyed)) return destroyed;
    call.context.queues.erase(asked.queue_id);
    release(call, queue);
    TRY(TRY(relay_of(call, *queue->gpu))->ignore(queue->doorbell));
    return destroyed;
  });
}

Checked<Disposition> update_queue(const Call& call, RequestServices& /*services*/) {
  auto request = call.given<kfd_ioctl_update_queue_args>();
  request.queue_priority =
      capped(request.queue_priority, *TRY(queue_named(call, request.queue_id))->gpu);
  call.put(request);
  return Disposition::kForward;
}

Checked<Disposition> set_cu_mask(const Call& call, RequestServices& services) {
  const auto asked = call.given<kfd_ioctl_set_cu_mask_args>();
  const auto queue = TRY(queue_named(call, asked.queue_id));
  if (!queue->units) return Disposition::kForward;
  const auto chosen = services.nested(offsetof(kfd_ioctl_set_cu_mask_args, cu_mask_ptr));
  const Mask mask = driver_cu_mask(*queue->units, [&](uint64_t unit) {
    return unit / 8 < chosen.size() &&
           (std::to_integer<unsigned>(chosen[unit / 8]) >> (unit % 8) & 1U) != 0;
  });
  if (asked.num_cu_mask % 32 != 0 || std::ranges::all_of(mask, std::logical_not())) {
    return refuse(kNoComputeUnit, fmt::format("num_cu_mask={}", asked.num_cu_mask));
  }
  return run_instead(services, [=] { return apply_mask(call.file, asked.queue_id, mask); });
}

}  // namespace devgate::drivers::amd::guard
