// The command words that both the guard and the hand-over use, with their operands set to zero.
#pragma once

#include <array>
#include <cstdint>

namespace devgate::drivers::upmem::guard {

struct Pair {
  uint64_t structure = 0;
  uint64_t frame = 0;

  constexpr Pair with(uint64_t frame_bits) const { return {structure, frame | frame_bits}; }
};

inline constexpr uint64_t kSoftReset = 0x01FF'0000'0000'FF00;
inline constexpr uint64_t kBitOrder = 0x0100'0000'0000'0000;
inline constexpr uint64_t kIdentity = 0x01FF'0000'0000'0000;
inline constexpr uint64_t kThermalThreshold = 0x01FF'0000'00FF'0000;
inline constexpr uint64_t kCommandDuration = 0x01FF'0000'00FF'FF00;
inline constexpr uint64_t kResultDuration = 0x01FF'0000'FF00'0000;
inline constexpr uint64_t kResultSampling = 0x01FF'0000'FF00'FF00;

inline constexpr Pair kSetOrClear{0x1100'0000'0000'0000, 0x3300'0000'0002'FF00};
inline constexpr Pair kReadByte{0x1100'0000'0000'0000, 0x3300'0000'0000'0200};
inline constexpr Pair kAddress{0x1100'0000'0000'0002, 0x3300'0000'02FF'0000};
inline constexpr Pair kInject{0x1100'0000'0002'003F, 0x3300'0000'0000'0000};
inline constexpr Pair kDma{0x1100'0000'02FF'003F, 0x3300'0000'0000'0000};

inline constexpr Pair kSelectAll = kSetOrClear.with(0x08);
inline constexpr Pair kSyncCommandBus = kSetOrClear.with(0x07);
inline constexpr Pair kSyncResultBus = kSetOrClear.with(0xF7);
inline constexpr Pair kClearFault = kSetOrClear.with(0x86);
inline constexpr Pair kHalt = kSetOrClear.with(0x87);
inline constexpr Pair kClearBreakpoint = kSetOrClear.with(0xB2);
inline constexpr Pair kClearPoison = kSetOrClear.with(0xB6);
inline constexpr Pair kReadDmaControl = kReadByte.with(0x10);
inline constexpr Pair kTakeDmaFault = kReadByte.with(0x82);
inline constexpr Pair kReadRunning = kReadByte.with(0x84);
inline constexpr Pair kClearDebugReplace = kReadByte.with(0x9C);
inline constexpr Pair kTakeMemoryFault = kReadByte.with(0xF4);
inline constexpr Pair kCommandBusDuration = kAddress.with(0x04);
inline constexpr Pair kCommandBusSampling = kAddress.with(0x05);
inline constexpr Pair kSelectDpu = kAddress.with(0x0A);
inline constexpr Pair kClearRunBit = kInject.with(0x98'2000'00E3'7C00);
inline constexpr Pair kDmaRegister = kDma.with(0xA7'2060'6060'6060);
inline constexpr Pair kFlushDma = kDma.with(0xA6'0000'0000'0000);
inline constexpr Pair kWramRepair = kDma.with(0xA7'4060'6060'6060);
inline constexpr Pair kIramRepair{0x1100'0000'0000'000A, 0x3300'02FF'0000'0000};
inline constexpr Pair kRegisterFileTiming{0x1100'02FF'00A5'017F, 0x3300'0000'0000'0000};
inline constexpr Pair kResultBusDuration{0x1100'0000'0200'00BF, 0x33F6'0000'0000'0000};
inline constexpr Pair kWriteIram{0x1100'0002'4700'00FF, 0x3300'0000'0000'0000};
inline constexpr Pair kWriteWram{0x1100'9944'0000'03FF, 0x3360'7C00'0000'0000};

// Where a WRAM write carries the bits of its index, lowest first.
inline constexpr std::array kWramBitsInFrame{38, 39, 55, 40, 41};
inline constexpr std::array kWramBitsInStructure{32, 31, 30, 29, 28, 16, 17, 18, 19, 20, 21};

struct Clock {
  uint64_t division = 0;
  uint64_t code = 0;  // in a soft reset
};
inline constexpr std::array<Clock, 4> kClocks{{{8, 0x00}, {4, 0x04}, {3, 0x03}, {2, 0x08}}};

// The DMA control registers that give an MRAM bank to the host (0) or to its DPU (1).
inline constexpr std::array<uint8_t, 3> kMuxRegisters{0x80, 0x82, 0x84};

}  // namespace devgate::drivers::upmem::guard
