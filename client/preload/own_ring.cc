#include "client/preload/own_ring.h"

#include <sys/mman.h>

#include <cstring>

#include "client/preload/next.h"

namespace devgate::preload {

// This state lies in memory that a fork wipes, so a child starts afresh however it was made.
struct ProcessState {
  enum class Phase : uint8_t { kUntried, kOpening, kOpen, kUnavailable };

  struct Known {
    uint64_t inode;
    uint32_t request;
    uint32_t selected;
    ring::Layout layout;
  };

  std::atomic<Phase> phase;
  std::atomic<bool> long_call;
  ring::Client client;
  std::array<std::array<Known, 256>, ring::kSlots> known;  // a separate cache for each slot
};

namespace {

using Phase = ProcessState::Phase;

std::atomic<ProcessState*> process_state;

long trapped(long number, uint64_t a, uint64_t b, uint64_t c, uint64_t d = 0, long e = 0) {
  return TEMP_FAILURE_RETRY(::syscall(number, a, b, c, d, e, 0L));
}

long ask_for_ring(uint64_t version) {
  return trapped(SYS_ioctl, ~uint64_t{0}, ring::kOpenRingRequest, version);
}

void* map(size_t size, int flags, long descriptor, int advice) {
  const long start =
      trapped(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, static_cast<uint64_t>(flags), descriptor);
  if (start == -1) return nullptr;
  void* memory = pointer_to(static_cast<uint64_t>(start));
  if (::madvise(memory, size, advice) == 0) return memory;
  ::syscall(SYS_munmap, memory, size);
  return nullptr;
}

ProcessState* find_state() {
  ProcessState* state = process_state.load(std::memory_order_acquire);
  if (state != nullptr) return state;
  auto* fresh = static_cast<ProcessState*>(
      map(sizeof(ProcessState), MAP_PRIVATE | MAP_ANONYMOUS, -1, MADV_WIPEONFORK));
  if (fresh == nullptr || process_state.compare_exchange_strong(state, fresh)) return fresh;
  ::syscall(SYS_munmap, fresh, sizeof(ProcessState));
  return state;
}

Phase open_ring(ProcessState& state) {
  const long memfd = ask_for_ring(ring::kVersion);
  // A vfork child gets no ring. It leaves the state untried, so that its parent can still get one.
  if (memfd < 0) return errno == EBUSY ? Phase::kUntried : Phase::kUnavailable;
  state.client.attach(
      static_cast<ring::Ring*>(map(sizeof(ring::Ring), MAP_SHARED, memfd, MADV_DONTFORK)));
  ::syscall(SYS_close, memfd);
  return state.client.ring() != nullptr ? Phase::kOpen : Phase::kUnavailable;
}

// With no worker, a trapped call fails with ENOSYS. A live worker refuses version 0.
bool worker_lives() { return ask_for_ring(0) == -1 && errno != ENOSYS; }

}  // namespace

HeldSlot HeldSlot::take() { return take(1); }
HeldSlot HeldSlot::take_with_retries() { return take(1'000'000); }

HeldSlot HeldSlot::take(int tries) {
  ProcessState* state = find_state();
  while (state != nullptr && state->phase != Phase::kUnavailable) {
    if (Phase seen = Phase::kUntried;
        state->phase == seen && state->phase.compare_exchange_strong(seen, Phase::kOpening)) {
      state->phase = open_ring(*state);
    }
    const size_t index = state->phase == Phase::kOpen ? state->client.claim() : ring::kSlots;
    if (index < ring::kSlots) return {state, index};
    if (--tries == 0) break;
    ::sched_yield();
  }
  return {nullptr, 0};
}

HeldSlot::~HeldSlot() {
  if (state_ != nullptr) state_->client.release(index_);
}

std::byte* HeldSlot::data() const { return state_->client.ring()->slots[index_].data.data(); }

std::atomic<bool>& HeldSlot::long_call() const { return state_->long_call; }

int32_t HeldSlot::call(ring::Header header) const {
  header.names_proxy_fd = 1;
  return state_->client.call(state_->client.ring()->slots[index_], header, worker_lives);
}

ring::Layout HeldSlot::layout(uint64_t inode, uint32_t request, uint32_t selected) const {
  auto& table = state_->known[index_];
  const uint64_t hash = ((inode << 40) ^ (uint64_t{request} << 16) ^ selected) * 0x9e3779b97f4a7c15;
  ProcessState::Known& known = table[hash >> 56];
  if (known.inode != inode || known.request != request || known.selected != selected) {
    known = {inode, request, selected, {}};
    if (call({.op = ring::Op::kDescribe, .request = request, .file = inode, .value = selected}) ==
        0) {
      std::memcpy(&known.layout, data(), sizeof(known.layout));
    }
  }
  return known.layout;
}

}  // namespace devgate::preload
