#include "drivers/upmem/guard/rule_checker.h"

#include <fmt/core.h>

#include <algorithm>

#include "drivers/api/guard.h"

namespace devgate::drivers::upmem::guard {
namespace {

constexpr Rule kOutOfRange{"guard.range", "The chip has no such DPU, group, thread or address.",
                           EINVAL};
constexpr Rule kNoValue{"guard.no-value", "No rule of the policy has values for this setting."};

Checked<> below(std::string_view what, uint64_t value, uint64_t limit) {
  if (value < limit) return {};
  return refuse(kOutOfRange, fmt::format("{}={}", what, value));
}

Checked<> check_run_bit(const ChipSpec& chip, const Rules& rules, uint64_t bit) {
  for (const ThreadRule& each : rules.threads) {
    if (bit < chip.threads ? bit >= each.threads : bit - chip.threads >= each.notify_bits) {
      return refuse(each.rule, fmt::format("run_bit={}", bit));
    }
  }
  return {};
}

Checked<> check_selection(const Rules& rules, Operation selection) {
  for (const TargetRule& each : rules.targets) {
    if (std::ranges::count(each.selections, selection) == 0) return refuse(each.rule, "");
  }
  return {};
}

Checked<> check_setting(const Rules& rules, const Command& command) {
  const auto pinned = rules.settings.find({command.operation, command.dma_register});
  const bool has_rule = pinned != rules.settings.end();
  if (has_rule && std::ranges::count(pinned->second.values, command.operand) > 0) return {};
  std::string detail = fmt::format("value={:#x}", command.operand);
  if (command.operation == Operation::kDmaRegister)
    detail += fmt::format(" register={:02X}", command.dma_register);
  return refuse(has_rule ? pinned->second.rule : kNoValue, std::move(detail));
}

Checked<Extent> range_of(const dpu_transfer_mram& transfer) {
  const Extent range{transfer.offset_in_mram, uint64_t{transfer.offset_in_mram} + transfer.size};
  if (range.end <= kMramBytes && (range.start | range.end) % sizeof(uint64_t) == 0) return range;
  return refuse(kOutOfRange, fmt::format("start={:#x} end={:#x}", range.start, range.end));
}

uint64_t dpus_of(const dpu_transfer_mram& transfer) {
  uint64_t dpus = 0;
  for (size_t bit = 0; bit < kSlots; ++bit) {
    if (transfer.ptr[slot_of(bit / kDpusPerCi, bit % kDpusPerCi)] != kNoBuffer)
      dpus |= uint64_t{1} << bit;
  }
  return dpus;
}

}  // namespace

Checked<> RuleChecker::access(Memory memory, Extent range, uint64_t dpus, bool write) const {
  for (const MemoryRule& each : rules.memories) {
    if (each.memory != memory) continue;
    if (range.start < each.within.start || range.end > each.within.end) {
      return refuse(each.rule, fmt::format("start={:#x} end={:#x}", range.start, range.end));
    }
    if (const uint64_t others = dpus & ~(write ? each.writable : each.readable); others != 0) {
      return refuse(each.rule, fmt::format("dpus={:#x}", others));
    }
  }
  return {};
}

Checked<> RuleChecker::command(const Command& command, uint64_t dpus) const {
  const auto [operation, operand, dma_register] = command;
  switch (operation) {
    case Operation::kLatch:
    case Operation::kProbeBitOrder:
    case Operation::kPlain:
    case Operation::kPlainForDpus:
    case Operation::kFlushDma:
      return {};
    case Operation::kSelectDpu:
      TRY(below("dpu", operand, kDpusPerCi));
      return check_selection(rules, operation);
    case Operation::kSelectGroup:
      TRY(below("group", operand, kGroups));
      return check_selection(rules, operation);
    case Operation::kSelectAll:
      return check_selection(rules, operation);
    case Operation::kJoinGroup:
      return below("group", operand, kGroups);
    case Operation::kSetRunBit:
    case Operation::kClearOrReadRunBit:
      TRY(below("run_bit", operand, chip.threads + chip.notify_bits));
      return operation == Operation::kSetRunBit ? check_run_bit(chip, rules, operand) : Checked<>();
    case Operation::kReadIram:
    case Operation::kWriteIram:
      TRY(below("instruction", operand, chip.iram_instructions));
      return access(Memory::kIram, {operand, operand + 1}, dpus,
                    operation == Operation::kWriteIram);
    case Operation::kReadWram:
    case Operation::kWriteWram:
      TRY(below("wram_word", operand, chip.wram_words));
      return access(Memory::kWram, {operand, operand + 1}, dpus,
                    operation == Operation::kWriteWram);
    default:
      return check_setting(rules, command);
  }
}

Checked<> RuleChecker::read(const dpu_transfer_mram& transfer) const {
  return access(Memory::kMram, TRY(range_of(transfer)), dpus_of(transfer), false);
}

// A write drives all eight chips of a row, and the driver fills a null slot from its own stack.
// Even a shielded slot gets zeros, in case its mux has not switched yet.
Checked<> RuleChecker::write(dpu_transfer_mram& transfer, const Shadows& shadows) const {
  constexpr uint64_t kFirstRow = 0x0101'0101'0101'0101;
  const uint64_t named = dpus_of(transfer);
  uint64_t written = named;
  for (size_t dpu = 0; dpu < kDpusPerCi; ++dpu) {
    if ((named & (kFirstRow << dpu)) == 0) continue;
    for (size_t ci = 0; ci < kCis; ++ci) {
      uint64_t& buffer = transfer.ptr[slot_of(ci, dpu)];
      if (buffer == kNoBuffer) buffer = kBufferOfZeros;
      if (!shadows[ci].blocks_host_writes(dpu)) written |= uint64_t{1} << ((ci * kDpusPerCi) + dpu);
    }
  }
  return access(Memory::kMram, TRY(range_of(transfer)), written, true);
}

Checked<> RuleChecker::slice(const dpu_configuration_slice_info& slice) {
  constexpr uint32_t kNone = 0;
  constexpr uint32_t kAll = 2;
  constexpr uint32_t kTypes = 4;
  const auto [type, id] = slice.slice_target;
  TRY(below("slice_target.type", type, kTypes));
  if (type != kNone && type != kAll) TRY(below("slice_target.id", id, kDpusPerCi));
  for (const uint32_t dpus : slice.dpus_per_group)
    TRY(below("dpus_per_group", dpus, 1U << kDpusPerCi));
  return below("enabled_dpus", slice.enabled_dpus, 1U << kDpusPerCi);
}

}  // namespace devgate::drivers::upmem::guard
