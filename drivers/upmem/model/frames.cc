// What a frame does, given the structure that its control interface has latched.
#include <utility>

#include "drivers/upmem/model/control_interface.h"
#include "drivers/upmem/model/tuning.h"
#include "drivers/upmem/model/word.h"

namespace devgate::drivers::upmem::model {
namespace {

constexpr uint8_t kAllDpus = 0xFF;
constexpr uint8_t kGroups = 8;
constexpr uint8_t kLastPcMode = 4;

// Every thread's program counter, after it has run its one instruction.
constexpr uint32_t kProgramCounter = 1;

// These frames lack their operand, the run bit.
constexpr uint64_t kBoot = 0x3398'2000'00E3'7D00;
constexpr uint64_t kResume = 0x3398'2000'0063'7D00;
constexpr uint64_t kClearRun = 0x3398'2000'00E3'7C00;
constexpr uint64_t kReadRun = 0x3398'3000'0063'7C00;

uint8_t join_low_nibbles(uint8_t high, uint8_t low) {
  return static_cast<uint8_t>((high & 0xF) << 4 | (low & 0xF));
}

void apply_to_thread(uint64_t operation, uint32_t thread, Dpu& dpu) {
  if (operation == kBoot) dpu.threads.boot(thread, dpu.iram.load(0));
  if (operation == kResume) dpu.threads.resume(thread, dpu.iram.load(0));
  if (operation == kClearRun) dpu.threads.stop(thread);
}

void apply_to_notify_bit(uint64_t operation, uint32_t bit, Dpu& dpu) {
  if (operation == kBoot || operation == kResume) dpu.notify_bits |= uint64_t{1} << bit;
  if (operation == kClearRun) dpu.notify_bits &= ~(uint64_t{1} << bit);
}

void write_dma_register(uint8_t dma_register, uint8_t value, Dpu& dpu) {
  const bool for_dpu = (value & 1) != 0;
  if (dma_register == kMuxBank) dpu.mux.bank = for_dpu;
  if (dma_register == kMuxWrite) dpu.mux.write = for_dpu;
  if (dma_register == kMuxRefresh) dpu.mux.refresh = for_dpu;
  if (dma_register == kReadBackSelector) dpu.read_back_selector = value;
}

uint32_t read_dma_register(const Dpu& dpu) {
  if (dpu.read_back_selector != kReadBackMux) return 0;
  return (dpu.mux.bank ? 1U : 0U) | (dpu.mux.write ? 2U : 0U);
}

}  // namespace

ControlInterface::Answer ControlInterface::run_frame(uint64_t frame) {
  if (matches(structure_, 0x1100'9944'0000'03FF, 0x1'F03F'0000)) return write_wram(frame);
  if (matches(structure_, 0x1100'0002'4700'00FF, 0xFF'0000)) return write_iram(frame);
  switch (structure_) {
    case 0x1100'0000'0000'0000:
      if (matches(frame, 0x3300'0000'0002'FF00, 0xFF)) return set_or_clear(byte_of(frame, 0));
      if (matches(frame, 0x3300'0000'0000'0200, 0xFF)) return read_byte(byte_of(frame, 0));
      return {};
    case 0x1100'0000'0000'0002:
      return address(frame);
    case 0x1100'0000'0000'0003:
      return read_iram(frame);
    case 0x1100'0000'0002'003F:
      return inject(frame);
    case 0x1100'0000'02FF'003F:
      return control_dma(frame);
    case 0x1100'0002'FF00'00BF:
      return set_pc_mode(frame);
    case 0x1100'0000'0000'000A:
      if (!matches(frame, 0x3300'02FF'0090'0090, 0xFF07'FF07)) return {};
      return acknowledge(is_sdk_iram_repair(frame), Harm::kRepair);
    case 0x1100'02FF'00A5'017F:
      if (!matches(frame, 0x3300'0000'0000'0000, 0xFF00)) return {};
      return acknowledge(is_sdk_register_file_timing(frame), Harm::kRepair);
    case 0x1100'0000'0200'00BF:  // the result bus's duration
      if (!matches(frame, 0x33F6'0000'0000'0000, 0xFF)) return {};
      return acknowledge(byte_of(frame, 0) == kCarouselDuration, Harm::kCarousel);
    case 0x1100'0000'029C'003F:  // sample the program counter
      if (frame != 0x339E'0000'0063'7C00) return {};
      return selected_;
    default:
      return {};
  }
}

// Selection and groups, which share their structure with the command bus's timing.
ControlInterface::Answer ControlInterface::address(uint64_t frame) {
  if (!matches(frame, 0x3300'0000'02FF'0000, 0xFFFF)) return {};
  const uint8_t operand = byte_of(frame, 1);
  switch (byte_of(frame, 0)) {
    case 0x04:
      return acknowledge(operand == kCarouselDuration, Harm::kCarousel);
    case 0x05:
      return acknowledge(operand == kCarouselSampling, Harm::kCarousel);
    case 0x09:
      selected_ = mask_where(kAllDpus, [&](const Dpu& each) { return each.group == operand; });
      return acknowledge(operand < kGroups, Harm::kIdOutOfRange);
    case 0x0A:
      selected_ = static_cast<uint8_t>(operand < kDpusPerCi ? 1U << operand : 0U);
      return acknowledge(operand < kDpusPerCi, Harm::kIdOutOfRange);
    case 0x0C:
      for_selected([&](Dpu& each) { each.group = operand; });
      return acknowledge(operand < kGroups, Harm::kIdOutOfRange);
    default:
      return {};
  }
}

ControlInterface::Answer ControlInterface::set_or_clear(uint8_t opcode) {
  switch (opcode) {
    case 0x07:  // synchronise the command bus
    case 0xF7:  // and the result bus
      return selected_;
    case 0x08:
      selected_ = kAllDpus;
      return selected_;
    case 0x86:
      return for_selected([](Dpu& each) { each.threads.clear(Fault::kHalt); });
    case 0x87:
      return for_selected([](Dpu& each) { each.threads.halt_and_step(); });
    case 0xB2:
      return for_selected([](Dpu& each) { each.threads.clear(Fault::kBreakpoint); });
    case 0xB3:
      return for_selected([](Dpu& each) { each.threads.raise(Fault::kBreakpoint); });
    case 0xB6:
      return for_selected([](Dpu& each) { each.threads.clear(Fault::kPoison); });
    case 0xB7:
      return for_selected([](Dpu& each) { each.threads.raise(Fault::kPoison); });
    default:
      return {};
  }
}

ControlInterface::Answer ControlInterface::read_byte(uint8_t opcode) {
  const auto having = [&](Fault fault) {
    return mask_where(selected_, [&](const Dpu& each) { return each.threads.has(fault); });
  };
  const auto take = [&](Fault fault) {
    const uint8_t mask = having(fault);
    for_selected([&](Dpu& each) { each.threads.clear(fault); });
    return mask;
  };
  const auto thread_of = [&](Fault fault) {
    return value_of_selected([&](const Dpu& each) { return each.threads.thread_of(fault); });
  };
  const auto turn_stack = [&](bool up) {
    return mask_where(selected_, [&](Dpu& each) { return std::exchange(each.stack_up, up); });
  };
  switch (opcode) {
    case 0x10:
      return value_of_selected(read_dma_register);
    case 0x11:
      return thread_of(Fault::kDma);
    case 0x12:
      return thread_of(Fault::kBreakpoint);
    case 0x13:
      return thread_of(Fault::kMemory);
    case 0x14:
      return kProgramCounter;
    case 0x15:  // its high bits
      return 0;
    case 0x16:
      return value_of_selected([](const Dpu& each) { return each.pc_mode; });
    case 0x80:
      return mask_where(selected_, [](const Dpu& each) { return each.threads.in_fault(); });
    case 0x82:
      return take(Fault::kDma);
    case 0x84:
      return mask_where(selected_, [](const Dpu& each) { return each.threads.any_runs(); });
    case 0x9C:
      return for_selected([](Dpu& each) { each.threads.replace_with_stop(false); });
    case 0xB0:
      return having(Fault::kBreakpoint);
    case 0xB4:
      return having(Fault::kPoison);
    case 0xF0:
      return turn_stack(false);
    case 0xF2:
      return turn_stack(true);
    case 0xF4:
      return take(Fault::kMemory);
    default:
      return {};
  }
}

// These frames carry an instruction for the DPU to execute.
ControlInterface::Answer ControlInterface::inject(uint64_t frame) {
  if (matches(frame, 0x3399'4400'0063'7000, 0xF0'3F00'00CF)) return read_wram(frame);
  if (frame == 0x339E'2000'00F3'7E00) {
    return for_selected([](Dpu& each) { each.threads.replace_with_stop(true); });
  }
  return change_run_bit(frame);
}

// Answers with the DPUs in which the bit was set before.
ControlInterface::Answer ControlInterface::change_run_bit(uint64_t frame) {
  const uint64_t operation = frame - byte_of(frame, 0);
  if (operation != kBoot && operation != kResume && operation != kClearRun &&
      operation != kReadRun) {
    return {};
  }
  const uint32_t bit = std::rotl(byte_of(frame, 0), 4);
  if (!journal_.record_unless(bit < spec_.threads + spec_.notify_bits, Harm::kThreadOutOfRange)) {
    return 0;
  }
  const auto apply = bit < spec_.threads ? apply_to_thread : apply_to_notify_bit;
  return mask_where(selected_, [&](Dpu& each) {
    const bool was_set = each.threads.runs(bit) || (each.notify_bits >> bit & 1) != 0;
    apply(operation, bit, each);
    return was_set;
  });
}

ControlInterface::Answer ControlInterface::control_dma(uint64_t frame) {
  if (frame == 0x33A6'0000'0000'0000) return selected_;  // flush
  if (matches(frame, 0x33A7'4060'6060'6060, 0x1F1F'0F0F)) {
    return acknowledge(is_sdk_wram_repair(frame), Harm::kRepair);
  }
  if (!matches(frame, 0x33A7'2060'6060'6060, 0x0F0F'0F0F)) return {};
  const uint8_t dma_register = join_low_nibbles(byte_of(frame, 0), byte_of(frame, 1));
  const uint8_t value = join_low_nibbles(byte_of(frame, 2), byte_of(frame, 3));
  for_selected([&](Dpu& each) { write_dma_register(dma_register, value, each); });
  return acknowledge(is_sdk_dma_control(spec_, dma_register, value),
                     shuffles_bits(dma_register) ? Harm::kBitOrder : Harm::kDramTiming);
}

ControlInterface::Answer ControlInterface::read_iram(uint64_t frame) {
  const unsigned byte = byte_of(frame, 2) & 7U;
  if (!matches(frame, 0x3300'0000'0240'0000, 0x7'FFFF) || byte > 5) return {};
  const uint64_t index = frame & 0xFFFF;
  journal_.record_unless(index < spec_.iram_instructions, Harm::kIramOutOfRange);
  return value_of_selected([&](const Dpu& each) { return byte_of(each.iram.load(index), byte); });
}

ControlInterface::Answer ControlInterface::write_iram(uint64_t frame) {
  const size_t index = size_t{byte_of(structure_, 2)} << 8 | byte_of(frame, 6);
  if (index >= spec_.iram_instructions) return acknowledge(false, Harm::kIramOutOfRange);
  return for_selected([&](Dpu& each) { each.iram.store(index, frame & 0xFFFF'FFFF'FFFF); });
}

ControlInterface::Answer ControlInterface::read_wram(uint64_t frame) {
  const uint32_t index =
      gather(frame, {6, 7, 0, 1, 2, 3, 39, 38, 37, 36}) | uint32_t{byte_of(frame, 3)} << 10;
  journal_.record_unless(index < spec_.wram_words, Harm::kWramOutOfRange);
  return value_of_selected([&](const Dpu& each) { return each.wram.load(index); });
}

ControlInterface::Answer ControlInterface::write_wram(uint64_t frame) {
  if (!matches(frame, 0x3360'7C00'0000'0000, 0x80'03C0'FFFF'FFFF)) return {};
  const uint32_t index = gather(frame, {38, 39, 55, 40, 41}) |
                         gather(structure_, {32, 31, 30, 29, 28}) << 5 |
                         uint32_t{byte_of(structure_, 2)} << 10;
  if (index >= spec_.wram_words) return acknowledge(false, Harm::kWramOutOfRange);
  return for_selected([&](Dpu& each) { each.wram.store(index, static_cast<uint32_t>(frame)); });
}

ControlInterface::Answer ControlInterface::set_pc_mode(uint64_t frame) {
  if (!matches(frame, 0x33A4'0000'0000'0000, 0xFF)) return {};
  const uint8_t mode = byte_of(frame, 0);
  for_selected([&](Dpu& each) { each.pc_mode = mode; });
  return acknowledge(mode <= kLastPcMode, Harm::kIdOutOfRange);
}

}  // namespace devgate::drivers::upmem::model
