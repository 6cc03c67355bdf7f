#include "drivers/upmem/guard/shadow.h"

#include <fmt/core.h>

#include <algorithm>

#include "drivers/upmem/guard/result.h"
#include "drivers/upmem/guard/words.h"

namespace devgate::drivers::upmem::guard {
namespace {

// These rules apply under every policy, since the other checks depend on them.
constexpr Rule kMicrocontroller{
    "guard.microcontroller",
    "The DIMM's microcontroller sets its voltages and clocks, and takes no word from a sandbox."};
constexpr Rule kUnknownCommand{"guard.command",
                               "That is not a known word, or a known pair of structure and frame."};
constexpr Rule kOutOfOrder{"guard.order",
                           "What this word would do depends on a state that has not been set since "
                           "the last open or soft reset."};
constexpr Rule kUnacknowledged{
    "guard.unacknowledged",
    "The interface has not acknowledged its last word. Send that again, or a soft reset.", EIO};

}  // namespace

Checked<Command> Shadow::interpret(uint64_t word) const {
  if (is_for_microcontroller(word)) return refuse(kMicrocontroller, "");
  if (is_frame(word) && structure_ == 0 && !is_waiting())
    return refuse(kOutOfOrder, "no structure");
  // These operations do not depend on whether the chip received the previous word.
  const auto starts_anew = [&](Operation operation) {
    const bool orders_bits =
        operation == Operation::kBitOrder || operation == Operation::kProbeBitOrder;
    return operation == Operation::kSoftReset || (orders_bits && stage_ == Stage::kReset);
  };
  const std::optional<Command> command = decode(structure_, word);
  if (command && starts_anew(command->operation)) return *command;
  if (unacknowledged_ && unacknowledged_->word != word) {
    return refuse(kUnacknowledged, fmt::format("last={:#018x}", unacknowledged_->word));
  }
  if (!command) return refuse(kUnknownCommand, fmt::format("structure={:#018x}", structure_));
  if (stage_ == Stage::kUnknown) return refuse(kOutOfOrder, "no soft reset");
  if (stage_ == Stage::kReset) return refuse(kOutOfOrder, "no bit order");
  if (command->needs_target() && !selected_) return refuse(kOutOfOrder, "no target");
  if (command->operation == Operation::kSelectGroup &&
      !std::ranges::all_of(dpus_, [](const Dpu& dpu) { return dpu.group.has_value(); })) {
    return refuse(kOutOfOrder, "a DPU has no group");
  }
  return *command;
}

void Shadow::sent(uint64_t word, const Command& command, uint64_t before) {
  if (command.operation != Operation::kSoftReset) {
    if (unacknowledged_ && !is_ready(before)) before = unacknowledged_->before;
    unacknowledged_ = Sent{word, command, before};
    return;
  }
  // A reset is not acknowledged, and which state survives it is unknown. The SDK assumes that the
  // structure survives, which is harmless only for the structure that is all zeros.
  const uint64_t structure = !is_waiting() && structure_ == kSelectAll.structure ? structure_ : 0;
  *this = Shadow();
  structure_ = structure;
  stage_ = Stage::kReset;
}

void Shadow::observe(uint64_t result) {
  if (!unacknowledged_ || !acknowledges(unacknowledged_->before, result, stage_ == Stage::kReset))
    return;
  apply(unacknowledged_->command);
  unacknowledged_.reset();
}

void Shadow::apply(const Command& command) {
  uint8_t members = 0;
  switch (command.operation) {
    case Operation::kLatch:
      structure_ = command.operand;
      return;
    case Operation::kProbeBitOrder:  // leaves the bits in whatever order they are wired
      stage_ = Stage::kReset;
      return;
    case Operation::kBitOrder:
      stage_ = Stage::kReady;
      return;
    case Operation::kSelectAll:
      selected_ = 0xFF;
      return;
    case Operation::kSelectDpu:
      selected_ = static_cast<uint8_t>(1U << command.operand);
      return;
    case Operation::kSelectGroup:
      for (size_t dpu = 0; dpu < kDpusPerCi; ++dpu) {
        if (dpus_[dpu].group == command.operand) members |= static_cast<uint8_t>(1U << dpu);
      }
      selected_ = members;
      return;
    case Operation::kJoinGroup:
    case Operation::kDmaRegister:
    case Operation::kFlushDma:
      for (size_t dpu = 0; dpu < kDpusPerCi; ++dpu) {
        if (((selected() >> dpu) & 1) != 0) apply(command, dpus_[dpu]);
      }
      return;
    default:
      return;
  }
}

void Shadow::apply(const Command& command, Dpu& dpu) {
  if (command.operation == Operation::kJoinGroup) dpu.group = command.operand;
  if (command.operation == Operation::kFlushDma) dpu.flushed = true;
  const auto* mux = std::ranges::find(kMuxRegisters, command.dma_register);
  if (command.operation != Operation::kDmaRegister || mux == kMuxRegisters.end()) return;
  const unsigned bit = 1U << (mux - kMuxRegisters.begin());
  dpu.mux_registers = static_cast<uint8_t>(command.operand == 1 ? dpu.mux_registers | bit
                                                                : dpu.mux_registers & ~bit);
  dpu.flushed = false;
}

// DPUs 2k and 2k + 1 are switched together.
bool Shadow::blocks_host_writes(size_t dpu) const {
  const auto is_switched = [](const Dpu& each) {
    return each.flushed && each.mux_registers == (1U << kMuxRegisters.size()) - 1;
  };
  return !is_waiting() && is_switched(dpus_[dpu]) && is_switched(dpus_[dpu ^ 1]);
}

}  // namespace devgate::drivers::upmem::guard
