// The AMD guard: queues, their share of the GPU, and the doorbell relay.
#include "tests/unit/drivers/amd/rig.h"

namespace devgate::drivers::amd::test {
namespace {

using Mask = std::vector<uint32_t>;
using model::Store;

constexpr const char* kSixteenUnits = R"(
amdgpu.lease.seats = 4
amdgpu.guard.units = { reason = "A test.", check = "compute-units", count = 16 }
)";

std::string set_mask(Process& process, uint32_t queue, std::array<uint32_t, 4> mask,
                     uint32_t bits = 128) {
  return process.ioctl(AMDKFD_IOC_SET_CU_MASK,
                       kfd_ioctl_set_cu_mask_args{queue, bits, process.caller.put(mask, kBuffer)});
}

Mask mask_in(const Sandbox& sandbox) {
  Mask mask = sandbox.journal().queues.back().cu_mask;
  while (!mask.empty() && mask.back() == 0) mask.pop_back();
  return mask;
}

TEST_CASE("AMD guard: a queue never runs outside the sandbox's compute units", "[amd]") {
  Sandbox sandbox(kSixteenUnits, {}, Chip::kMi210, 3);
  Process process(sandbox);
  const uint32_t queue = process.create_queue().queue_id;
  CHECK(mask_in(sandbox) == Mask{0, 0xffff'0000});
  CHECK(sandbox.journal().queues.back().percentage == 100);

  CHECK(set_mask(process, queue, {0x5}, 32) == "ok");
  CHECK(mask_in(sandbox) == Mask{0, 0x0005'0000});
  CHECK(set_mask(process, queue, {~0U, ~0U, ~0U, ~0U}) == "ok");
  CHECK(mask_in(sandbox) == Mask{0, 0xffff'0000});
  CHECK(set_mask(process, queue, {0xffff'0000, ~0U}) == "guard.compute-units EINVAL");
  CHECK(set_mask(process, queue, {1}, 0) == "guard.compute-units EINVAL");
  CHECK(set_mask(process, queue + 1, {1}) == "guard.no-handle EINVAL");
  CHECK_FALSE(sandbox.journal().queues.back().was_active_unmasked);
}

TEST_CASE("AMD guard: with no share of compute units a mask passes as it is", "[amd]") {
  Sandbox sandbox;
  Process process(sandbox);
  const uint32_t queue = process.create_queue().queue_id;
  CHECK(sandbox.journal().queues.back().was_active_unmasked);
  CHECK(set_mask(process, queue, {1, 2, 3, 4}, 96) == "ok");
  CHECK(mask_in(sandbox) == Mask{1, 2, 3});
}

TEST_CASE("AMD guard: a queue that cannot be masked is not left behind", "[amd]") {
  Sandbox sandbox(kSixteenUnits + std::string("amdgpu.quota.queues = 1"));
  Process process(sandbox);
  sandbox.failing = AMDKFD_IOC_SET_CU_MASK;
  CHECK(process.ioctl(AMDKFD_IOC_CREATE_QUEUE, process.queue_args()) == "driver EIO");
  CHECK(sandbox.journal().queues.back().destroyed);
  CHECK_FALSE(sandbox.journal().queues.back().was_active_unmasked);
  sandbox.failing = 0;
  CHECK(process.ioctl(AMDKFD_IOC_CREATE_QUEUE, process.queue_args()) == "ok");
}

TEST_CASE("AMD guard: a save area that is sized for the share is replaced", "[amd]") {
  Sandbox sandbox(kSixteenUnits, {}, GENERATE(Chip::kMi210, Chip::kMi300X), 0,
                  GENERATE(false, true));
  Process process(sandbox);
  std::array queues{process.queue_args(), process.queue_args()};
  const uint64_t before = sandbox.journal().gtt_bytes;
  for (kfd_ioctl_create_queue_args& args : queues) {
    args.ctx_save_restore_size = 0x10'0000;
    args.ctl_stack_size = 0x1000;
    REQUIRE(process.ioctl(AMDKFD_IOC_CREATE_QUEUE, args) == "ok");
    CHECK(args.ctx_save_restore_size == 0x10'0000);
  }
  CHECK(sandbox.journal().gtt_bytes > before);
  for (const auto& args : queues) REQUIRE(process.destroy_queue(args.queue_id) == "ok");
  CHECK(sandbox.journal().gtt_bytes == before);
}

TEST_CASE("AMD guard: an older driver gets no control stack but of the right size", "[amd]") {
  Sandbox sandbox("", {.minor_version = 11});
  Process process(sandbox);
  auto args = process.queue_args();
  for (const uint32_t size : {0U, 0x8000U, 0x4000'0000U, 0xffff'f001U}) {
    args.ctl_stack_size = size;
    CHECK(process.ioctl(AMDKFD_IOC_CREATE_QUEUE, args) == "guard.control-stack EINVAL");
  }
  args.ctl_stack_size = 0x9000;
  CHECK(process.ioctl(AMDKFD_IOC_CREATE_QUEUE, args) == "ok");
}

TEST_CASE("AMD guard: a queue that would not be preempted is gone all the same", "[amd]") {
  Sandbox sandbox("amdgpu.quota.queues = 1");
  Process process(sandbox);
  const uint32_t queue = process.create_queue().queue_id;
  sandbox.failing = AMDKFD_IOC_DESTROY_QUEUE;
  CHECK(process.destroy_queue(queue) == "driver EIO");
  CHECK(process.ioctl(AMDKFD_IOC_CREATE_QUEUE, process.queue_args()) == "ok");
}

TEST_CASE("AMD guard: priority is capped and queues are counted", "[amd]") {
  Sandbox sandbox("amdgpu.quota.queues = 1");
  Process process(sandbox);
  const auto made = process.create_queue(15);
  CHECK(made.queue_priority == 7);
  CHECK(sandbox.journal().queues.back().priority == 7);
  for (const uint32_t priority : {2U, 15U}) {
    CHECK(process.ioctl(AMDKFD_IOC_UPDATE_QUEUE,
                        kfd_ioctl_update_queue_args{made.ring_base_address, made.queue_id,
                                                    made.ring_size, 100, priority}) == "ok");
    CHECK(sandbox.journal().queues.back().priority == std::min(priority, 7U));
  }
  Process other(sandbox);
  CHECK(other.ioctl(AMDKFD_IOC_CREATE_QUEUE, other.queue_args()) == "quota.queues ENOSPC");
  CHECK(other.destroy_queue(made.queue_id) == "guard.no-handle EINVAL");
  CHECK(process.destroy_queue(made.queue_id) == "ok");
  CHECK(other.ioctl(AMDKFD_IOC_CREATE_QUEUE, other.queue_args()) == "ok");
}

TEST_CASE("AMD guard: the relay passes on each ring of a live queue after a flush", "[amd]") {
  Sandbox sandbox;
  Process process(sandbox);
  const auto gone = process.create_queue();
  const auto live = process.create_queue();
  const os::Mapping page =
      process.mmap(process.kfd, mmap_offset_of(MmapType::kDoorbell, kGranted), kDoorbellBytes);
  const auto slot = [&](const kfd_ioctl_create_queue_args& queue) {
    return std::atomic_ref(
        *pointer_to<uint64_t>(page.address() + (queue.doorbell_offset % kDoorbellBytes)));
  };
  const auto await_stores = [&](uint64_t count) {
    REQUIRE(model::test::eventually([&] { return sandbox.journal().store_count >= count; }));
  };
  REQUIRE(process.destroy_queue(gone.queue_id) == "ok");

  slot(gone) = 5;
  for (const uint64_t count : {2U, 4U}) {  // the same value twice, and zero at that
    slot(live) = 0;
    await_stores(count);
  }
  // A slot that is used again starts with nothing to pass on.
  REQUIRE(process.create_queue().doorbell_offset == gone.doorbell_offset);
  slot(live) = 9;
  await_stores(6);

  const Store flush{Store::Kind::kHdpFlush, kGranted, 0, 1};
  const auto ring = [&](uint64_t value) {
    return Store{Store::Kind::kDoorbell, kGranted, live.doorbell_offset % kDoorbellBytes, value};
  };
  CHECK(sandbox.journal().stores == std::vector{flush, ring(0), flush, ring(0), flush, ring(9)});
}

TEST_CASE("AMD guard: the relay of a virtual function flushes nothing", "[amd]") {
  Sandbox sandbox("", {.virtual_function = true});
  Process process(sandbox);
  CHECK(process.try_allocate(kMmioBytes, KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP) == "driver ENOMEM");
  const uint64_t slot = process.create_queue().doorbell_offset % kDoorbellBytes;
  const os::Mapping page =
      process.mmap(process.kfd, mmap_offset_of(MmapType::kDoorbell, kGranted), kDoorbellBytes);
  std::atomic_ref(*pointer_to<uint64_t>(page.address() + slot)) = 3;
  REQUIRE(model::test::eventually([&] { return sandbox.journal().store_count > 0; }));
  CHECK(sandbox.journal().stores == std::vector{Store{Store::Kind::kDoorbell, kGranted, slot, 3}});
  CHECK(sandbox.journal().count_of(model::Harm::kMappedAddressZero) == 0);
}

TEST_CASE("AMD guard: the driver finds an SDMA queue's counter when it destroys that", "[amd]") {
  Sandbox sandbox;
  Process process(sandbox);
  auto queue = process.queue_args();
  queue.queue_type = GENERATE(KFD_IOC_QUEUE_TYPE_SDMA, KFD_IOC_QUEUE_TYPE_SDMA_XGMI,
                              KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID);
  for (const uint64_t address : {uint64_t{0}, uint64_t{0xfff8}, queue.read_pointer_address + 4,
                                 (uint64_t{1} << 47) - kPageSize - 8, ~uint64_t{7}}) {
    auto odd = queue;
    odd.read_pointer_address = address;
    CHECK(process.ioctl(AMDKFD_IOC_CREATE_QUEUE, odd) == "guard.read-pointer EFAULT");
  }

  // New mappings go at the top of a gap, so the bottom of a large one stays free.
  const uint64_t unmapped = must(os::Mapping::anonymous(64 * kGiB, {})).address();
  process.next_va = unmapped;
  queue.read_pointer_address = process.mapped(kPageSize).va_addr + GENERATE(0U, 4088U);
  REQUIRE(process.ioctl(AMDKFD_IOC_CREATE_QUEUE, queue) == "ok");
  const auto has_counter = [&] {
    return ::msync(pointer_to(page_floor(queue.read_pointer_address + 8)), kPageSize, 0) == 0;
  };
  std::atomic<bool> driver_found_it = false;
  sandbox.host.before_ioctl = [&] { driver_found_it = has_counter(); };
  REQUIRE(process.destroy_queue(queue.queue_id) == "ok");
  sandbox.host.before_ioctl = nullptr;
  CHECK(driver_found_it);
  CHECK_FALSE(has_counter());
}

TEST_CASE("AMD guard: a ring that hides a later one does not lose its packet", "[amd]") {
  Sandbox sandbox("", GENERATE(model::Options{}, model::Options{.minor_version = 11}));
  Process process(sandbox);
  const Allocation control = process.mapped(kPageSize);
  auto queue = process.queue_args();
  queue.write_pointer_address = control.va_addr + 56;
  REQUIRE(process.ioctl(AMDKFD_IOC_CREATE_QUEUE, queue) == "ok");
  const os::Mapping index = process.mmap(process.render, control.mmap_offset, kPageSize);
  const os::Mapping page =
      process.mmap(process.kfd, mmap_offset_of(MmapType::kDoorbell, kGranted), kDoorbellBytes);

  // The producer of packet 6 has rung, and that of packet 5 just after it.
  std::atomic_ref(*pointer_to<uint64_t>(index.address() + 56)) = 7;
  std::atomic_ref(
      *pointer_to<uint64_t>(page.address() + (queue.doorbell_offset % kDoorbellBytes))) = 5;
  REQUIRE(model::test::eventually([&] { return sandbox.journal().store_count >= 4; }));
  CHECK(sandbox.journal().stores.back().value == 6);
}

}  // namespace
}  // namespace devgate::drivers::amd::test
