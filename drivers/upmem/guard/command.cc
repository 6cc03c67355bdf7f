#include "drivers/upmem/guard/command.h"

#include <algorithm>
#include <bit>
#include <span>

#include "drivers/upmem/guard/words.h"

namespace devgate::drivers::upmem::guard {
namespace {

using Op = Operation;

struct Form {
  Operation operation;
  Pair fixed;
  uint64_t frame_operands = 0;
  uint64_t structure_operands = 0;
};

// Words that need no structure.
constexpr std::array kConfigurations{
    Form{Op::kSoftReset, {0, kSoftReset}, 0x0F},
    Form{Op::kProbeBitOrder, {0, kBitOrder}},
    Form{Op::kBitOrder, {0, kBitOrder}, 0xFFFF'FFFF'FFFF},
    Form{Op::kPlain, {0, kIdentity}},
    Form{Op::kThermalThreshold, {0, kThermalThreshold}, 0xFF},
    Form{Op::kCarouselDuration, {0, kCommandDuration}, 0xFF},
    Form{Op::kCarouselDuration, {0, kResultDuration}, 0xFF},
    Form{Op::kCarouselSampling, {0, kResultSampling}, 0xFF},
};

// The most frequent forms come first.
constexpr std::array kPairs{
    Form{Op::kWriteWram, kWriteWram, 0x80'03C0'FFFF'FFFF, 0x1'F03F'0000},
    Form{Op::kReadWram, kInject.with(0x99'4400'0063'7000), 0xF0'3F00'00CF},
    Form{Op::kWriteIram, kWriteIram, 0xFF'FFFF'FFFF'FFFF, 0xFF'0000},
    Form{Op::kReadIram, {0x1100'0000'0000'0003, 0x3300'0000'0240'0000}, 0x3'FFFF},  // bytes 0-3
    Form{Op::kReadIram, {0x1100'0000'0000'0003, 0x3300'0000'0244'0000}, 0x1'FFFF},  // bytes 4, 5

    Form{Op::kSelectAll, kSelectAll},
    Form{Op::kSelectDpu, kSelectDpu, 0xFF00},
    Form{Op::kSelectGroup, kAddress.with(0x09), 0xFF00},
    Form{Op::kJoinGroup, kAddress.with(0x0C), 0xFF00},

    Form{Op::kSetRunBit, kInject.with(0x98'2000'00E3'7D00), 0xFF},  // boot
    Form{Op::kSetRunBit, kInject.with(0x98'2000'0063'7D00), 0xFF},  // resume
    Form{Op::kClearOrReadRunBit, kClearRunBit, 0xFF},
    Form{Op::kClearOrReadRunBit, kInject.with(0x98'3000'0063'7C00), 0xFF},

    Form{Op::kPlainForDpus, kReadRunning},
    Form{Op::kPlainForDpus, kReadByte.with(0x80)},  // which are in fault
    Form{Op::kPlainForDpus, kReadByte.with(0xB0)},  // at a breakpoint
    Form{Op::kPlainForDpus, kReadByte.with(0xB4)},  // poisoned
    Form{Op::kPlainForDpus, kTakeDmaFault},
    Form{Op::kPlainForDpus, kTakeMemoryFault},
    Form{Op::kPlainForDpus, kReadByte.with(0x11)},  // the thread of a DMA fault
    Form{Op::kPlainForDpus, kReadByte.with(0x12)},  // of a breakpoint
    Form{Op::kPlainForDpus, kReadByte.with(0x13)},  // of a memory fault
    Form{Op::kPlainForDpus, kReadByte.with(0x14)},  // the program counter, low
    Form{Op::kPlainForDpus, kReadByte.with(0x15)},  // and high
    Form{Op::kPlainForDpus, kReadByte.with(0x16)},  // the PC mode
    Form{Op::kPlainForDpus, kReadByte.with(0xF0)},  // the stack grows down
    Form{Op::kPlainForDpus, kReadByte.with(0xF2)},  // or up
    Form{Op::kPlainForDpus, kReadDmaControl},
    Form{Op::kPlainForDpus, kClearDebugReplace},
    Form{Op::kPlainForDpus, kClearFault},
    Form{Op::kPlainForDpus, kClearBreakpoint},
    Form{Op::kPlainForDpus, kClearPoison},
    Form{Op::kPlainForDpus, kHalt},
    Form{Op::kPlainForDpus, kSetOrClear.with(0xB3)},                          // set a breakpoint
    Form{Op::kPlainForDpus, kSetOrClear.with(0xB7)},                          // poison
    Form{Op::kPlainForDpus, kInject.with(0x9E'2000'00F3'7E00)},               // replace with stop
    Form{Op::kPlainForDpus, {0x1100'0000'029C'003F, 0x339E'0000'0063'7C00}},  // sample the PC

    Form{Op::kDmaRegister, kDmaRegister, 0x0F0F'0F0F},
    Form{Op::kFlushDma, kFlushDma},
    Form{Op::kWramRepair, kWramRepair, 0x1F1F'070C},
    Form{Op::kIramRepair, kIramRepair.with(0x91'0090), 0xFF00'FF00},
    Form{Op::kIramRepair, kIramRepair.with(0x93'0092), 0xFF00'FF00},
    Form{Op::kIramRepair, kIramRepair.with(0x96'0097), 0xFF00'FF00},
    Form{Op::kRegisterFileTiming, kRegisterFileTiming, 0xFF00},
    Form{Op::kPcMode, {0x1100'0002'FF00'00BF, 0x33A4'0000'0000'0000}, 0xFF},
    Form{Op::kCarouselDuration, kCommandBusDuration, 0xFF00},
    Form{Op::kCarouselDuration, kResultBusDuration, 0xFF},
    Form{Op::kCarouselSampling, kCommandBusSampling, 0xFF00},
    Form{Op::kPlain, kSyncCommandBus},
    Form{Op::kPlain, kSyncResultBus},
};

constexpr std::array kWramBitsInRead{6, 7, 0, 1, 2, 3, 39, 38, 37, 36, 24, 25, 26, 27, 28, 29};

uint8_t byte_of(uint64_t word, int index) { return static_cast<uint8_t>(word >> (8 * index)); }

uint8_t low_nibbles(uint64_t word, int first) {
  return static_cast<uint8_t>((byte_of(word, first) << 4) | (byte_of(word, first + 1) & 0xF));
}

uint64_t gather(uint64_t word, std::span<const int> bits) {
  uint64_t value = 0;
  for (int place = 0; const int bit : bits) value |= ((word >> bit) & 1) << place++;
  return value;
}

bool has_structure(const Form& form, uint64_t structure) {
  return (structure & ~form.structure_operands) == form.fixed.structure;
}

std::optional<Command> command_of(const Form& form, uint64_t structure, uint64_t word) {
  const Operation operation = form.operation;
  const uint64_t bits = word & form.frame_operands;
  switch (operation) {
    case Op::kSoftReset: {
      const auto* clock = std::ranges::find(kClocks, bits, &Clock::code);
      if (clock == kClocks.end()) return std::nullopt;
      return Command{operation, clock->division};
    }
    case Op::kSetRunBit:
    case Op::kClearOrReadRunBit:
      return Command{operation, std::rotl(byte_of(word, 0), 4)};
    case Op::kReadIram:
      return Command{operation, word & 0xFFFF};
    case Op::kWriteIram:
      return Command{operation, (uint64_t{byte_of(structure, 2)} << 8) | byte_of(word, 6)};
    case Op::kReadWram:
      return Command{operation, gather(word, kWramBitsInRead)};
    case Op::kWriteWram:
      return Command{operation,
                     gather(word, kWramBitsInFrame) |
                         (gather(structure, kWramBitsInStructure) << kWramBitsInFrame.size())};
    case Op::kDmaRegister:
      return Command{operation, low_nibbles(word, 2), low_nibbles(word, 0)};
    case Op::kIramRepair:
    case Op::kWramRepair:
      return Command{operation, word & 0xFFFF'FFFF};
    default:
      return Command{operation, bits == 0 ? 0 : bits >> std::countr_zero(form.frame_operands)};
  }
}

}  // namespace

bool is_frame(uint64_t word) { return byte_of(word, 7) == 0x33; }
bool is_for_microcontroller(uint64_t word) { return byte_of(word, 7) == 0xFF; }

std::optional<Command> decode(uint64_t structure, uint64_t word) {
  if (!is_frame(word)) structure = 0;
  for (const Form& form : is_frame(word) ? std::span<const Form>(kPairs) : kConfigurations) {
    if (has_structure(form, structure) && (word & ~form.frame_operands) == form.fixed.frame) {
      return command_of(form, structure, word);
    }
  }
  if (std::ranges::none_of(kPairs, [&](const Form& form) { return has_structure(form, word); })) {
    return std::nullopt;
  }
  return Command{Op::kLatch, word};
}

}  // namespace devgate::drivers::upmem::guard
