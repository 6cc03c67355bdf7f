#include "client/devices/upmem/rank.h"

namespace devgate::library::upmem {
namespace {

constexpr int kMuxPolls = 100;

Status busy(const char* reason, Slots slots) {
  return failure(EBUSY, "client.dpu-busy", reason,
                 "dpu=" + std::to_string(std::countr_zero(slots)));
}

bool is_fault(const devgate_upmem_state& state) { return state.kind > DEVGATE_UPMEM_RUNNING; }

}  // namespace

Status Rank::allocate(uint64_t size, std::shared_ptr<Memory>& buffer) {
  devgate_memory* made = nullptr;
  RETURN_IF_FAILED(Status(devgate_memory_allocate(&device_, size, &made)));
  buffer = made->state;
  devgate_memory_destroy(made);
  return nullptr;
}

Status Rank::ioctl(uint32_t request, Bytes argument, std::span<const devgate_nested> nested) const {
  return run_ioctl(*device_.state, {request, true, 0, argument, nested}, nullptr);
}

// The gate waits for each word to be acknowledged, so nothing here polls for that.
Status Rank::run(Batch& batch) {
  std::vector<Ioctl> calls;
  calls.reserve(batch.steps().size());
  for (Batch::Step& step : batch.steps()) {
    calls.push_back({step.request, true, 0, std::as_writable_bytes(std::span(step.words))});
  }
  size_t done = 0;
  Status failed = device_.state->transport().ioctl_batch(device_.state->number(), calls, done);
  for (const Batch::Step& step : std::span(batch.steps()).first(done)) {
    if (step.request == DPU_RANK_IOCTL_UPDATE_COMMANDS) {
      if (!failed) failed = check_answer(step);
      continue;
    }
    for (size_t ci = 0; ci < kCis; ++ci) {
      if (step.words[ci] != 0) colours_[ci] ^= 0xFF;
      if (word::is_reset(step.words[ci])) colours_[ci] = 0xFF;
    }
  }
  return failed;
}

Status Rank::check_answer(const Batch::Step& step) const {
  constexpr uint64_t kStatusBits = 0xFFFF'00FF'0000'0000;
  constexpr uint64_t kReady = 0xFF'0000'0000;
  for (size_t ci = 0; ci < kCis; ++ci) {
    const uint64_t wanted = uint64_t{colours_[ci]} << 48 | kReady;
    if (!has(step.must_answer, ci) || (step.words[ci] & kStatusBits) == wanted) continue;
    return failure(EIO, "client.no-answer", "A control interface did not carry out a command.",
                   "ci=" + std::to_string(ci));
  }
  return nullptr;
}

Status Rank::run_foreign(Batch& batch) {
  on_host_side_ = on_dpu_side_ = 0;
  may_run_ = kAllSlots;
  return run(batch);
}

Status Rank::switch_muxes(Slots slots, Side side) {
  if (slots == 0) return nullptr;
  on_host_side_ &= ~slots;
  on_dpu_side_ &= ~slots;
  const uint64_t value = side == Side::kDpu ? 1 : 0;
  Batch batch;
  batch.for_dpus(slots, [&] {
    for (const Operation operation :
         {word::dma_control(0x80, value), word::dma_control(0x81, 0),
          word::dma_control(0x82, value), word::dma_control(0x84, value), word::kFlush,
          word::dma_control(0xFF, 2), word::kFlush}) {  // the last two pick what is read back
      batch.add(operation);
    }
  });
  RETURN_IF_FAILED(run(batch));

  const uint32_t wanted = side == Side::kDpu ? 3 : 0;
  Slots pending = slots;
  for (int polls = 0; pending != 0; ++polls) {
    if (polls == kMuxPolls) {
      return failure(ETIMEDOUT, "client.timeout",
                     "An MRAM bank did not switch between the host and its DPU.",
                     "dpu=" + std::to_string(std::countr_zero(pending)));
    }
    Batch reading;
    std::array<Batch::Answer, kDpusPerCi> answers{};
    reading.for_rows(pending,
                     [&](size_t member) { answers[member] = reading.ask(word::kReadDmaControl); });
    RETURN_IF_FAILED(run(reading));
    for (size_t slot = 0; slot < kSlots; ++slot) {
      if (has(pending, slot) &&
          (reading.value(answers[slot / kCis], slot % kCis) & 0x7B) == wanted) {
        pending &= ~only(slot);
      }
    }
  }
  (side == Side::kDpu ? on_dpu_side_ : on_host_side_) |= slots;
  return nullptr;
}

Status Rank::give_mram_to_host(Slots slots) {
  const Slots moved = (slots | partners_of(slots)) & ~on_host_side_;
  if (const Slots doubtful = moved & may_run_; doubtful != 0) {
    RETURN_IF_FAILED(poll(doubtful));
    for (size_t slot = 0; slot < kSlots; ++slot) {
      if (has(doubtful, slot) && states_[slot].kind == DEVGATE_UPMEM_RUNNING) {
        return busy("A running DPU would lose its MRAM.", only(slot));
      }
    }
  }
  return switch_muxes(moved, Side::kHost);
}

Status Rank::give_mram_to_dpus(Slots slots) {
  return switch_muxes((slots | partners_of(slots)) & ~on_dpu_side_, Side::kDpu);
}

Status Rank::boot(Slots slots, uint32_t thread) {
  if ((slots & may_run_) != 0) RETURN_IF_FAILED(poll(slots));
  if ((slots & may_run_) != 0) return busy("A DPU is running or in fault.", slots & may_run_);
  RETURN_IF_FAILED(give_mram_to_dpus(slots));
  may_run_ |= slots;
  Batch batch;
  batch.for_dpus(slots, [&] { batch.add(word::boot(thread)); });
  return run(batch);
}

Status Rank::poll(Slots slots) {
  Batch batch;
  batch.select_all();
  const Batch::Answer running_answer = batch.ask(word::kRunning);
  const Batch::Answer fault_answer = batch.ask(word::kInFault);
  RETURN_IF_FAILED(run(batch));
  const Slots running = batch.slots(running_answer);
  const Slots in_fault = batch.slots(fault_answer);
  may_run_ = running | in_fault;
  for (size_t slot = 0; slot < kSlots; ++slot) {
    if (!has(in_fault, slot)) {
      states_[slot] = {has(running, slot) ? DEVGATE_UPMEM_RUNNING : DEVGATE_UPMEM_IDLE, 0};
    } else if (has(slots, slot) && !is_fault(states_[slot])) {
      RETURN_IF_FAILED(read_fault(slot));
    }
  }
  return nullptr;
}

// Reading a DMA or memory fault clears it, so its thread is read first, and both are remembered.
Status Rank::read_fault(size_t slot) {
  struct Question {
    int kind = 0;
    Batch::Answer thread;
    Batch::Answer raised;
  };
  const size_t ci = slot % kCis;
  Batch batch;
  batch.select(slot / kCis, static_cast<Cis>(only(ci)));
  const std::array<Question, 3> questions{{
      {DEVGATE_UPMEM_BREAKPOINT_FAULT, batch.ask(word::kBreakpointThread),
       batch.ask(word::kAtBreakpoint)},
      {DEVGATE_UPMEM_DMA_FAULT, batch.ask(word::kDmaFaultThread), batch.ask(word::kTakeDmaFault)},
      {DEVGATE_UPMEM_MEMORY_FAULT, batch.ask(word::kMemoryFaultThread),
       batch.ask(word::kTakeMemoryFault)},
  }};
  RETURN_IF_FAILED(run(batch));
  states_[slot] = {DEVGATE_UPMEM_OTHER_FAULT, 0};
  for (const Question& question : questions) {
    if (!has(batch.slots(question.raised), slot)) continue;
    states_[slot] = {question.kind, batch.value(question.thread, ci) & 0xFF};
  }
  return nullptr;
}

Status Rank::stop(Slots slots) {
  Batch batch;
  batch.for_dpus(slots, [&] {
    for (const Operation operation :
         {word::kClearDebugReplace, word::kClearPoison, word::kClearBreakpoint, word::kTakeDmaFault,
          word::kTakeMemoryFault}) {
      batch.add(operation);
    }
    for (uint32_t bit = 0; bit < chip_->run_bits; ++bit) batch.add(word::clear_run_bit(bit));
    batch.ask(word::kClearFault);  // last, so that a halted thread never runs again
  });
  RETURN_IF_FAILED(run(batch));
  may_run_ &= ~slots;
  for (size_t slot = 0; slot < kSlots; ++slot) {
    if (has(slots, slot)) states_[slot] = {};
  }
  return nullptr;
}

}  // namespace devgate::library::upmem
