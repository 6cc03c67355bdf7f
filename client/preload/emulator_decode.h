// Decodes the instruction at RIP into the few facts that the emulator needs.
#pragma once

#include <Zydis/Mnemonic.h>
#include <ucontext.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace devgate::preload {

constexpr uint64_t kPageBytes = 4096;

struct Operand {
  enum class Kind : uint8_t { kNone, kGeneral, kVector, kMemory, kImmediate };

  Kind kind = Kind::kNone;
  size_t size = 0;         // in bytes; of a vector register, its whole width
  size_t index = 0;        // a register's place in gregs, or a vector register's number
  bool high_byte = false;  // AH, CH, DH or BH
  uint64_t value = 0;      // an address, or an immediate with its sign extended
};

struct Instruction {
  enum class Family : uint8_t { kInteger, kVector, kString };

  ZydisMnemonic mnemonic = ZYDIS_MNEMONIC_INVALID;
  Family family = Family::kInteger;
  size_t length = 0;
  std::array<Operand, 4> operands{};  // the destination first, and without the opmask
  size_t memory = 0;                  // which operand is in memory
  size_t element = 0;                 // the bytes in a string's step, or under an opmask's bit
  size_t opmask = 0;                  // 0 for none
  bool zeroing = false;               // masked-off elements are cleared, not kept
  bool legacy = false;                // neither VEX nor EVEX
  bool repeated = false;
};

// Not signal-safe.
bool load_zydis();

// Returns nothing if the instruction has a prefix or an operand that cannot be emulated.
std::optional<Instruction> decode(const mcontext_t& context);

}  // namespace devgate::preload
