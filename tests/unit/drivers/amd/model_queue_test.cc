// The AMD model's queues and packets, laid out by the HSA runtime's own headers.
#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>

#include <array>
#include <cstddef>

#include "tests/unit/drivers/amd/model_rig.h"

namespace devgate::drivers::amd::model::test {
namespace {

using QueueArgs = kfd_ioctl_create_queue_args;

// In words.
constexpr size_t kReadIndex = offsetof(amd_queue_t, read_dispatch_id) / 8;
constexpr size_t kWriteIndex = offsetof(amd_queue_t, write_dispatch_id) / 8;
constexpr size_t kInactiveSignal = offsetof(amd_queue_t, queue_inactive_signal) / 8;
constexpr size_t kSignal = sizeof(amd_signal_t) / 8;
constexpr size_t kValue = offsetof(amd_signal_t, value) / 8;
constexpr size_t kMailbox = offsetof(amd_signal_t, event_mailbox_ptr) / 8;
constexpr size_t kEventId = offsetof(amd_signal_t, event_id) / 8;
constexpr size_t kPacket = sizeof(hsa_barrier_and_packet_t) / 8;
constexpr size_t kCompletion = offsetof(hsa_barrier_and_packet_t, completion_signal) / 8;
constexpr size_t kPackets = kPageSize / 8 / kPacket;

// The buffers of one AQL queue, and signals that start at 1. Signal 0 is the queue's own.
struct Lane : Rig {
  explicit Lane(const Options& options = {}, Chip chip = Chip::kMi210, uint32_t flags = kGtt)
      : Rig(options, chip),
        ring(shared(kPageSize, flags)),
        control(shared(kPageSize, flags)),
        signals(shared(kPageSize, flags)) {
    for (size_t at = 0; at < kPackets; ++at) ring[at * kPacket] = HSA_PACKET_TYPE_INVALID;
    for (size_t at = 1; at < 8; ++at) value(at) = 1;
    control[kInactiveSignal] = signal(0);
  }

  uint64_t signal(size_t number) const { return signals.va(number * kSignal); }
  std::atomic_ref<uint64_t> value(size_t number) const {
    return signals[number * kSignal + kValue];
  }

  uint32_t give_event(size_t number) {
    const Allocation page = mapped(kEventPageBytes);
    const uint64_t id = create_event(KFD_IOC_EVENT_SIGNAL, true, page.handle);
    signals[number * kSignal + kMailbox] = page.va_addr + id * 8;
    signals[number * kSignal + kEventId] = id;
    return low_word(id);
  }

  int try_create(QueueArgs changed) const { return ioctl(AMDKFD_IOC_CREATE_QUEUE, changed); }
  void create() { REQUIRE(ioctl(AMDKFD_IOC_CREATE_QUEUE, args) == 0); }
  int update(uint32_t percentage, uint32_t priority = 7) const {
    return ioctl(AMDKFD_IOC_UPDATE_QUEUE,
                 kfd_ioctl_update_queue_args{ring.va(), args.queue_id, args.ring_size, percentage,
                                             priority});
  }
  int set_mask(const std::vector<uint32_t>& mask, uint32_t bits) const {
    return ioctl(AMDKFD_IOC_SET_CU_MASK,
                 kfd_ioctl_set_cu_mask_args{args.queue_id, bits, address_of(mask.data())});
  }
  int destroy() const {
    return ioctl(AMDKFD_IOC_DESTROY_QUEUE, kfd_ioctl_destroy_queue_args{args.queue_id});
  }

  uint64_t write(uint64_t header, uint64_t completion,
                 const std::array<uint64_t, 5>& body = {}) const {
    const uint64_t index = control[kWriteIndex]++;
    const size_t first = index % kPackets * kPacket;
    for (size_t at = 0; at < body.size(); ++at) ring[first + 1 + at] = body.at(at);
    ring[first + kCompletion] = completion;
    ring[first] = header;
    return index;
  }
  void ring_doorbell(uint64_t index) const {
    REQUIRE(doorbells->store(args.doorbell_offset % kDoorbellBytes, bytes_of(index)));
  }
  void submit(uint64_t header, uint64_t completion,
              const std::array<uint64_t, 5>& body = {}) const {
    ring_doorbell(write(header, completion, body));
  }

  std::unique_ptr<DeviceMapping> registers(MmapType type, uint64_t length) const {
    const uint64_t offset = mmap_offset_of(type, kGpu0);
    return must(kfd->map({offset, offset + length}, kReadWrite));
  }

  // Until the model has looked at its stalled queues again.
  bool polled() const {
    const uint64_t before = journal().polls;
    return eventually([&] { return journal().polls > before; });
  }

  Shared ring;
  Shared control;
  Shared signals;
  Allocation eop = mapped(kPageSize, kVram);
  Allocation save_area = mapped(uint64_t{spec.cwsr_size + spec.debug_memory_size} * spec.num_xcc);
  QueueArgs args{.ring_base_address = ring.va(),
                 .write_pointer_address = control.va(kWriteIndex),
                 .read_pointer_address = control.va(kReadIndex),
                 .ring_size = kPageSize,
                 .gpu_id = kGpu0,
                 .queue_type = KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
                 .queue_percentage = 100,
                 .queue_priority = 7,
                 .eop_buffer_address = eop.va_addr,
                 .eop_buffer_size = kPageSize,
                 .ctx_save_restore_address = save_area.va_addr,
                 .ctx_save_restore_size = spec.cwsr_size,
                 .ctl_stack_size = spec.ctl_stack_size};
  std::unique_ptr<DeviceMapping> doorbells = registers(MmapType::kDoorbell, kDoorbellBytes);
};

struct Mistake {
  void (*make)(QueueArgs&) = nullptr;
  int error = 0;
  int older_error = 0;
};

TEST_CASE("AMD model: a queue's properties and buffers are checked", "[amd]") {
  const std::vector<Mistake> mistakes{
      {[](QueueArgs& q) { q.queue_percentage = 101; }, EINVAL, EINVAL},
      {[](QueueArgs& q) { q.queue_percentage = 0x164; }, 0, EINVAL},
      {[](QueueArgs& q) { q.queue_priority = 16; }, EINVAL, EINVAL},
      {[](QueueArgs& q) { q.ring_size = 3072; }, EINVAL, EINVAL},
      {[](QueueArgs& q) { q.ring_size = 0; }, 0, 0},
      {[](QueueArgs& q) { q.queue_type = KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID; }, 0, 524},
      {[](QueueArgs& q) { q.read_pointer_address = ~uint64_t{0}; }, EFAULT, EFAULT},
      {[](QueueArgs& q) { q.ring_size *= 2; }, EINVAL, 0},
      {[](QueueArgs& q) { q.ring_base_address += kPageSize; }, EINVAL, 0},
      {[](QueueArgs& q) { q.read_pointer_address = q.ctx_save_restore_address; }, EINVAL, 0},
      {[](QueueArgs& q) { q.write_pointer_address += kPageSize; }, EINVAL, 0},
      {[](QueueArgs& q) { q.eop_buffer_size /= 2; }, EINVAL, 0},
      {[](QueueArgs& q) { q.eop_buffer_size *= 2; }, EINVAL, 0},
      {[](QueueArgs& q) { q.eop_buffer_address = 0; }, 0, 0},
      {[](QueueArgs& q) { q.ctl_stack_size += kPageSize; }, EINVAL, 0},
      {[](QueueArgs& q) { q.ctx_save_restore_size -= 1; }, EINVAL, 0},
      {[](QueueArgs& q) { q.ctx_save_restore_size += kPageSize; }, EINVAL, 0}};
  for (size_t row = 0; row < mistakes.size(); ++row) {
    CAPTURE(row);
    Lane newer;
    Lane older(kOlder);
    mistakes[row].make(newer.args);
    mistakes[row].make(older.args);
    CHECK(newer.try_create(newer.args) == mistakes[row].error);
    CHECK(older.try_create(older.args) == mistakes[row].older_error);
    CHECK(newer.unmap(newer.control.allocation.handle) == (mistakes[row].error == 0 ? EBUSY : 0));
  }
}

TEST_CASE("AMD model: a queue holds its buffers until it is destroyed", "[amd]") {
  Lane lane;
  lane.create();
  const Allocation other_ring = lane.mapped(kPageSize);
  kfd_ioctl_update_queue_args move{other_ring.va_addr + kPageSize, 0, kPageSize};
  CHECK(lane.ioctl(AMDKFD_IOC_UPDATE_QUEUE, move) == EFAULT);
  CHECK(lane.unmap(lane.ring.allocation.handle) == EBUSY);
  move.ring_base_address = other_ring.va_addr;
  CHECK(lane.ioctl(AMDKFD_IOC_UPDATE_QUEUE, move) == 0);
  CHECK(lane.unmap(lane.ring.allocation.handle) == 0);

  const std::array held{other_ring.handle, lane.eop.handle, lane.save_area.handle};
  for (const uint64_t handle : held) CHECK(lane.unmap(handle) == EBUSY);
  CHECK(lane.destroy() == 0);
  CHECK(lane.destroy() == EINVAL);
  for (const uint64_t handle : held) CHECK(lane.unmap(handle) == 0);
}

TEST_CASE("AMD model: each queue has a doorbell and there is a limit", "[amd]") {
  for (const auto& [chip, limit] : {std::pair{Chip::kMi210, 127U}, {Chip::kMi300X, 255U}}) {
    Lane lane({}, chip);
    for (uint32_t made = 0; made < limit; ++made) lane.create();
    CHECK(lane.args.queue_id == limit - 1);
    CHECK(lane.args.doorbell_offset ==
          (uint64_t{3} << 62 | uint64_t{kGpu0} << 46 | uint64_t{limit - 1} * 8));
    CHECK(lane.try_create(lane.args) == ENOSPC);
    CHECK(lane.destroy() == 0);
    CHECK(lane.try_create(lane.args) == 0);
  }
}

TEST_CASE("AMD model: the journal shows whether a queue ran without a mask", "[amd]") {
  Lane lane;
  const std::vector<uint32_t> mask(40, 0xf0);
  lane.args.queue_percentage = 0;
  lane.create();
  lane.submit(HSA_PACKET_TYPE_BARRIER_AND, lane.signal(1));
  CHECK(lane.value(1).load() == 1);
  CHECK(lane.set_mask(mask, 0) == EINVAL);
  CHECK(lane.set_mask(mask, 33) == EINVAL);
  CHECK(lane.set_mask(mask, 40 * 32) == 0);
  CHECK(lane.update(100, 16) == EINVAL);
  CHECK(lane.update(100, 15) == 0);
  CHECK(lane.value(1).load() == 0);
  CHECK(lane.destroy() == 0);
  CHECK(lane.update(100) == EFAULT);
  lane.create();
  CHECK(lane.update(1) == 0);

  const auto queues = lane.journal().queues;
  REQUIRE(queues.size() == 2);
  CHECK(queues[0].destroyed);
  CHECK(queues[0].priority == 15);
  CHECK(queues[0].cu_mask == std::vector<uint32_t>(32, 0xf0));
  CHECK_FALSE(queues[0].was_active_unmasked);
  CHECK(queues[1].was_active_unmasked);
}

TEST_CASE("AMD model: XNACK and the runtime are set before the first queue", "[amd]") {
  Lane lane({.xnack_by_default = true});
  kfd_ioctl_set_xnack_mode_args mode{-1};
  CHECK(lane.ioctl(AMDKFD_IOC_SET_XNACK_MODE, mode) == 0);
  CHECK(mode.xnack_enabled == 1);
  lane.create();
  CHECK(lane.journal().count_of(Harm::kXnack) == 1);
  mode.xnack_enabled = 0;
  kfd_ioctl_runtime_enable_args enable{.mode_mask = KFD_RUNTIME_ENABLE_MODE_ENABLE_MASK};
  CHECK(lane.ioctl(AMDKFD_IOC_SET_XNACK_MODE, mode) == EBUSY);
  CHECK(lane.ioctl(AMDKFD_IOC_RUNTIME_ENABLE, enable) == EEXIST);
  CHECK(lane.destroy() == 0);
  CHECK(lane.ioctl(AMDKFD_IOC_SET_XNACK_MODE, mode) == 0);
  CHECK(lane.ioctl(AMDKFD_IOC_RUNTIME_ENABLE, enable) == 0);
  CHECK(lane.ioctl(AMDKFD_IOC_RUNTIME_ENABLE, enable) == EBUSY);
  lane.create();
  CHECK(lane.journal().harm_count == 1);
}

TEST_CASE("AMD model: a ring completes barriers at once in any kind of memory", "[amd]") {
  for (const uint32_t flags : {kGtt, kVram, kUserptr}) {
    Lane lane({}, Chip::kMi210, flags);
    const uint32_t event = lane.give_event(1);
    lane.create();
    lane.value(1) = 100;
    for (int count = 0; count < 100; ++count) {
      lane.submit(HSA_PACKET_TYPE_BARRIER_AND | 1 << HSA_PACKET_HEADER_BARRIER, lane.signal(1));
    }
    CHECK(lane.value(1).load() == 0);
    CHECK(lane.control[kReadIndex].load() == 100);
    CHECK(lane.ring[0].load() == HSA_PACKET_TYPE_INVALID);
    CHECK(lane.has_happened(event));
    CHECK(lane.journal().queues.at(0).packets == 100);
    CHECK(lane.journal().polls == 0);
  }
}

TEST_CASE("AMD model: a doorbell covers the packets up to its value", "[amd]") {
  Lane lane;
  lane.create();
  for (size_t at = 1; at <= 3; ++at) lane.write(HSA_PACKET_TYPE_BARRIER_AND, lane.signal(at));
  lane.ring_doorbell(1);
  CHECK(lane.control[kReadIndex].load() == 2);
  const uint32_t half = 2;
  CHECK(lane.doorbells->store(0, bytes_of(half)));
  lane.ring_doorbell(0);
  lane.driver.exit_process(1);
  lane.ring_doorbell(2);
  CHECK(lane.value(3).load() == 1);
}

TEST_CASE("AMD model: a stalled queue is polled until it can go on", "[amd]") {
  Lane lane;
  lane.create();
  const std::array<uint64_t, 5> dependencies{lane.signal(2), 0, 0, 0, lane.signal(3)};
  SECTION("AND needs each to have been 0") {
    lane.submit(HSA_PACKET_TYPE_BARRIER_AND, lane.signal(1), dependencies);
    lane.value(2) = 0;
    CHECK(lane.polled());
    CHECK(lane.value(1).load() == 1);
    lane.value(2) = 1;
    lane.value(3) = 0;
  }
  SECTION("OR needs one") {
    lane.submit(HSA_PACKET_TYPE_BARRIER_OR, lane.signal(1), dependencies);
    CHECK(lane.polled());
    CHECK(lane.value(1).load() == 1);
    lane.value(3) = 0;
  }
  SECTION("a packet that is not valid yet") {
    lane.submit(HSA_PACKET_TYPE_INVALID, lane.signal(1));
    CHECK(lane.polled());
    CHECK(lane.value(1).load() == 1);
    lane.ring[0] = HSA_PACKET_TYPE_BARRIER_AND;
  }
  CHECK(eventually([&] { return lane.value(1) == 0; }));
  const uint64_t polls = lane.journal().polls;
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
  CHECK(lane.journal().polls == polls);
}

TEST_CASE("AMD model: what it cannot run stops the queue and never completes", "[amd]") {
  Lane lane;
  const uint32_t event = lane.give_event(0);
  lane.create();
  const Shared commands = lane.shared(kPageSize);
  const auto submit_pm4 = [&](uint64_t opcode) {
    commands[0] = 0xc005'0000 | opcode << 8;
    lane.submit(HSA_PACKET_TYPE_VENDOR_SPECIFIC | 1 << 16, lane.signal(1),
                {commands.va(), 7 | 1 << 23});
  };
  submit_pm4(0x58);  // the runtime's cache flush
  REQUIRE(lane.value(1).exchange(1) == 0);

  SECTION("a kernel") {
    lane.submit(HSA_PACKET_TYPE_KERNEL_DISPATCH, lane.signal(1));
    CHECK(lane.value(0).load() == 8);
  }
  SECTION("an agent dispatch") {
    lane.submit(HSA_PACKET_TYPE_AGENT_DISPATCH, lane.signal(1));
    CHECK(lane.value(0).load() == 32);
  }
  SECTION("a PM4 write") {
    submit_pm4(0x37);
    CHECK(lane.value(0).load() == 256);
  }
  CHECK(lane.has_happened(event));
  lane.submit(HSA_PACKET_TYPE_BARRIER_AND, lane.signal(1));
  CHECK(lane.value(1).load() == 1);
  CHECK(lane.control[kReadIndex].load() == 1);
  CHECK(lane.journal().queues.at(0).error_code == lane.value(0).load());
}

TEST_CASE("AMD model: a bad access sets the memory events and stops the queue", "[amd]") {
  Lane lane;
  kfd_event_data event{.event_id = lane.create_event(KFD_IOC_EVENT_MEMORY)};
  lane.create();
  CHECK_FALSE(lane.has_happened(event));
  const kfd_hsa_memory_exception_data& fault = event.memory_exception_data;
  const Allocation target = lane.mapped(kPageSize, KFD_IOC_ALLOC_MEM_FLAGS_GTT);
  SECTION("unmapped") {
    CHECK(lane.unmap(target.handle) == 0);
    lane.submit(HSA_PACKET_TYPE_BARRIER_AND, target.va_addr);
    CHECK(lane.has_happened(event));
    CHECK(fault.failure.NotPresent == 1);
  }
  SECTION("read-only") {
    lane.submit(HSA_PACKET_TYPE_BARRIER_AND, target.va_addr);
    CHECK(lane.has_happened(event));
    CHECK(fault.failure.ReadOnly == 1);
  }
  CHECK(fault.va == target.va_addr);
  CHECK(fault.gpu_id == kGpu0);
  lane.submit(HSA_PACKET_TYPE_BARRIER_AND, lane.signal(1));
  CHECK(lane.value(1).load() == 1);
}

TEST_CASE("AMD model: the journal keeps the latest rings and flushes in order", "[amd]") {
  const Lane lane;
  const auto mmio = lane.registers(MmapType::kMmio, kMmioBytes);
  for (uint64_t index = 0; index <= kJournalDepth; ++index) {
    std::ignore = lane.doorbells->store(16, bytes_of(index));
  }
  const uint32_t one = 1;
  CHECK(mmio->store(KFD_MMIO_REMAP_HDP_MEM_FLUSH_CNTL, bytes_of(one)));
  CHECK(error_of(mmio->store(kMmioBytes, bytes_of(one))) == EFAULT);
  const Journal journal = lane.journal();
  CHECK(journal.store_count == kJournalDepth + 2);
  REQUIRE(journal.stores.size() == kJournalDepth);
  CHECK(journal.stores.front() == Store{Store::Kind::kDoorbell, kGpu0, 16, 2});
  CHECK(journal.stores.back() == Store{Store::Kind::kHdpFlush, kGpu0, 0, 1});
}

// Submits an SDMA packet, which may wrap round the ring.
void submit_words(const Lane& lane, const std::vector<uint32_t>& words) {
  uint64_t end = lane.control[kWriteIndex];
  for (const uint32_t word : words) {
    *pointer_to<uint32_t>(lane.ring.view.address() + (end % kPageSize)) = word;
    end += sizeof(word);
  }
  lane.control[kWriteIndex] = end;
  lane.ring_doorbell(end);
}

uint32_t high_half(uint64_t value) { return low_word(value >> 32U); }

TEST_CASE("AMD model: an SDMA queue copies once its poll is met", "[amd]") {
  Lane lane;
  lane.args.queue_type = KFD_IOC_QUEUE_TYPE_SDMA;
  lane.create();
  const Shared from = lane.shared(2 * kPageSize, kUserptr);
  const Shared to = lane.shared(2 * kPageSize, kVram);
  std::ranges::fill(from.view.bytes(), std::byte{7});
  const uint64_t gate = lane.signal(1) + (8 * kValue);
  const uint64_t done = lane.signal(2) + (8 * kValue);
  const auto copy = [&](uint32_t bytes) {
    submit_words(lane, {1, bytes - 1, 0, low_word(from.va() + 1), high_half(from.va()),
                        low_word(to.va() + 3), high_half(to.va())});
  };
  submit_words(lane, std::vector<uint32_t>(1016));  // NOPs, so that the copy wraps
  submit_words(lane, {0xb000'0008, low_word(gate), high_half(gate), 0, ~0U, 0});
  copy(5000);
  submit_words(lane, {0x5e00'000a, low_word(done), high_half(done), ~0U, ~0U, 0, 0, 0});
  REQUIRE(lane.polled());
  CHECK(std::ranges::count(to.view.bytes(), std::byte{7}) == 0);

  lane.value(1) = 0;
  REQUIRE(eventually([&] { return lane.value(2) == 0; }));
  CHECK(std::ranges::count(to.view.bytes().subspan(3, 5000), std::byte{7}) == 5000);
  CHECK(std::ranges::count(to.view.bytes(), std::byte{7}) == 5000);

  SECTION("a copy beyond its buffer faults") {
    copy(2 * kPageSize);
    CHECK(lane.journal().vm_faults == 1);
  }
  SECTION("an unknown packet stops the queue") {
    submit_words(lane, {0xff});
    CHECK(lane.journal().queues.back().error_code == 32);
  }
}

}  // namespace
}  // namespace devgate::drivers::amd::model::test
