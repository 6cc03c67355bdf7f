// The words that a control interface takes.
#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>

namespace devgate::library::upmem {

// A frame runs together with the structure that its interface was sent last.
struct Operation {
  uint64_t structure = 0;
  uint64_t frame = 0;
};

namespace word {

inline constexpr uint64_t kResetToSlowClock = 0x01FF'0000'0000'FF00;
inline constexpr uint64_t kResetToWorkingClock = 0x01FF'0000'0000'FF08;

constexpr bool is_reset(uint64_t word) { return word >> 8 == kResetToSlowClock >> 8; }

// Bit i of `value` goes to the i-th of `places`.
constexpr uint64_t scatter(uint64_t value, std::initializer_list<int> places) {
  uint64_t word = 0;
  for (const int place : places) {
    word |= (value & 1) << place;
    value >>= 1;
  }
  return word;
}

constexpr Operation set(uint8_t opcode) {
  return {0x1100'0000'0000'0000, 0x3300'0000'0002'FF00U | opcode};
}
constexpr Operation get(uint8_t opcode) {
  return {0x1100'0000'0000'0000, 0x3300'0000'0000'0200U | opcode};
}
constexpr Operation on_command_bus(uint8_t opcode, uint64_t operand) {
  return {0x1100'0000'0000'0002, 0x3300'0000'02FF'0000U | operand << 8 | opcode};
}
constexpr Operation inject(uint64_t frame) { return {0x1100'0000'0002'003F, frame}; }
constexpr Operation to_dma_engine(uint64_t frame) { return {0x1100'0000'02FF'003F, frame}; }

inline constexpr Operation kSelectAll = set(0x08);
constexpr Operation select_member(uint64_t member) { return on_command_bus(0x0A, member); }

// These operations answer with a bit for each selected DPU.
inline constexpr Operation kRunning = get(0x84);
inline constexpr Operation kInFault = get(0x80);
inline constexpr Operation kAtBreakpoint = get(0xB0);
inline constexpr Operation kTakeDmaFault = get(0x82);
inline constexpr Operation kTakeMemoryFault = get(0xF4);

inline constexpr Operation kDmaFaultThread = get(0x11);
inline constexpr Operation kBreakpointThread = get(0x12);
inline constexpr Operation kMemoryFaultThread = get(0x13);

inline constexpr Operation kClearDebugReplace = get(0x9C);
inline constexpr Operation kClearPoison = set(0xB6);
inline constexpr Operation kClearBreakpoint = set(0xB2);
inline constexpr Operation kClearFault = set(0x86);

constexpr Operation boot(uint32_t thread) {
  return inject(0x3398'2000'00E3'7D00U | std::rotl(static_cast<uint8_t>(thread), 4));
}
constexpr Operation clear_run_bit(uint32_t bit) {
  return inject(0x3398'2000'00E3'7C00U | std::rotl(static_cast<uint8_t>(bit), 4));
}

inline constexpr Operation kFlush = to_dma_engine(0x33A6'0000'0000'0000);
inline constexpr Operation kReadDmaControl = get(0x10);
constexpr Operation dma_control(uint64_t address, uint64_t value) {
  return to_dma_engine(0x33A7'2060'6060'6060U | (value & 0xF) << 24 | (value >> 4) << 16 |
                       (address & 0xF) << 8 | address >> 4);
}

constexpr Operation write_wram(uint64_t index, uint64_t value) {
  return {0x1100'9944'0000'03FFU | scatter(index >> 5, {32, 31, 30, 29, 28}) | (index >> 10) << 16,
          0x3360'7C00'0000'0000U | scatter(index, {38, 39, 55, 40, 41}) | value};
}
constexpr Operation read_wram(uint64_t index) {
  return inject(0x3399'4400'0063'7000U | scatter(index, {6, 7, 0, 1, 2, 3, 39, 38, 37, 36}) |
                (index >> 10) << 24);
}

inline constexpr uint64_t kInstructionBytes = 6;
constexpr Operation write_iram(uint64_t index, uint64_t instruction) {
  return {0x1100'0002'4700'00FFU | (index >> 8) << 16,
          0x3300'0000'0000'0000U | (index & 0xFF) << 48 | instruction};
}
constexpr Operation read_iram(uint64_t index, uint64_t byte) {
  return {0x1100'0000'0000'0003, 0x3300'0000'0240'0000U | byte << 16 | index};
}

}  // namespace word
}  // namespace devgate::library::upmem
