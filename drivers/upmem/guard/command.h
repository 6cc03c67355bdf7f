// Decodes the words that are sent to a control interface.
//
// A structure and a frame form one script, in which opcodes can be moved and chained, and some
// inject DPU instructions. So nothing is parsed: a word must match a known form in every bit except
// its operands, or it is not decoded.
#pragma once

#include <cstdint>
#include <optional>

namespace devgate::drivers::upmem::guard {

enum class Operation : uint8_t {
  // These operations address the control interface.
  kLatch,
  kSoftReset,
  kProbeBitOrder,
  kBitOrder,
  kThermalThreshold,
  kCarouselDuration,
  kCarouselSampling,
  kSelectDpu,
  kSelectGroup,
  kSelectAll,
  kPlain,  // has no operand

  // The remaining operations address the selected DPUs.
  kPlainForDpus,
  kJoinGroup,
  kSetRunBit,
  kClearOrReadRunBit,
  kReadIram,
  kWriteIram,
  kReadWram,
  kWriteWram,
  kDmaRegister,
  kFlushDma,
  kIramRepair,
  kWramRepair,
  kRegisterFileTiming,
  kPcMode,
};

struct Command {
  Operation operation = Operation::kPlain;
  uint64_t operand = 0;
  uint8_t dma_register = 0;

  bool needs_target() const { return operation >= Operation::kPlainForDpus; }
};

bool is_frame(uint64_t word);
bool is_for_microcontroller(uint64_t word);

// `structure` is the one that the interface has latched.
std::optional<Command> decode(uint64_t structure, uint64_t word);

}  // namespace devgate::drivers::upmem::guard
