// Moves and arithmetic between memory and general registers or immediates.
#include <bit>

#include "client/preload/emulator_execute.h"

namespace devgate::preload {
namespace {

constexpr uint64_t kCarry = 0x1;
constexpr uint64_t kParity = 0x4;
constexpr uint64_t kAdjust = 0x10;
constexpr uint64_t kZero = 0x40;
constexpr uint64_t kSign = 0x80;
constexpr uint64_t kOverflow = 0x800;
constexpr uint64_t kArithmeticFlags = kCarry | kParity | kAdjust | kZero | kSign | kOverflow;

struct Result {
  uint64_t value;
  uint64_t flags;
};

bool top_bit(uint64_t value, size_t size) { return ((value >> (8 * size - 1)) & 1) != 0; }

Result logical(uint64_t value, size_t size) {
  return {value, (low_bytes(value, size) == 0 ? kZero : 0) | (top_bit(value, size) ? kSign : 0) |
                     (std::popcount(value & 0xff) % 2 == 0 ? kParity : 0)};
}

// Each bit of `carries` is the carry, or the borrow, out of that bit.
Result with_carries(uint64_t value, uint64_t carries, size_t size) {
  Result result = logical(value, size);
  if (top_bit(carries, size)) result.flags |= kCarry;
  if (top_bit(carries ^ (carries << 1), size)) result.flags |= kOverflow;
  if (carries & 0x8) result.flags |= kAdjust;
  return result;
}

Result add(uint64_t a, uint64_t b, uint64_t carry, size_t size) {
  const uint64_t sum = a + b + carry;
  return with_carries(sum, (a & b) | ((a | b) & ~sum), size);
}

Result subtract(uint64_t a, uint64_t b, uint64_t borrow, size_t size) {
  const uint64_t difference = a - b - borrow;
  return with_carries(difference, (~a & b) | ((~a | b) & difference), size);
}

Result keeping_carry(Result result, uint64_t flags) {
  return {result.value, (result.flags & ~kCarry) | (flags & kCarry)};
}

std::optional<Result> compute(ZydisMnemonic mnemonic, uint64_t a, uint64_t b, uint64_t flags,
                              size_t size) {
  switch (mnemonic) {
    case ZYDIS_MNEMONIC_ADD:
      return add(a, b, 0, size);
    case ZYDIS_MNEMONIC_ADC:
      return add(a, b, flags & kCarry, size);
    case ZYDIS_MNEMONIC_SUB:
    case ZYDIS_MNEMONIC_CMP:
      return subtract(a, b, 0, size);
    case ZYDIS_MNEMONIC_SBB:
      return subtract(a, b, flags & kCarry, size);
    case ZYDIS_MNEMONIC_AND:
    case ZYDIS_MNEMONIC_TEST:
      return logical(a & b, size);
    case ZYDIS_MNEMONIC_OR:
      return logical(a | b, size);
    case ZYDIS_MNEMONIC_XOR:
      return logical(a ^ b, size);
    case ZYDIS_MNEMONIC_INC:
      return keeping_carry(add(a, 1, 0, size), flags);
    case ZYDIS_MNEMONIC_DEC:
      return keeping_carry(subtract(a, 1, 0, size), flags);
    case ZYDIS_MNEMONIC_NEG:
      return subtract(0, a, 0, size);
    case ZYDIS_MNEMONIC_NOT:
      return Result{~a, flags & kArithmeticFlags};
    default:
      return std::nullopt;
  }
}

bool load(const Operand& operand, const Registers& registers, const Bus& bus, uint64_t& value) {
  value = 0;
  if (operand.kind == Operand::Kind::kMemory) return bus.read(operand.value, &value, operand.size);
  value = operand.kind == Operand::Kind::kGeneral ? registers.general(operand) : operand.value;
  return true;
}

bool store(const Operand& operand, Registers& registers, const Bus& bus, uint64_t value) {
  if (operand.kind == Operand::Kind::kMemory) return bus.write(operand.value, &value, operand.size);
  registers.set_general(operand, value);
  return true;
}

uint64_t unchanged(uint64_t value, size_t) { return value; }

uint64_t sign_extended(uint64_t value, size_t size) {
  return top_bit(value, size) ? value | ~low_bytes(UINT64_MAX, size) : value;
}

uint64_t byte_swapped(uint64_t value, size_t size) {
  return __builtin_bswap64(value) >> (64 - 8 * size);
}

Emulated transfer(const Instruction& instruction, Registers& registers, const Bus& bus,
                  uint64_t (*convert)(uint64_t value, size_t size)) {
  const Operand& source = instruction.operands[1];
  uint64_t value = 0;
  return done_if(load(source, registers, bus, value) &&
                 store(instruction.operands[0], registers, bus, convert(value, source.size)));
}

Emulated arithmetic(const Instruction& instruction, Registers& registers, const Bus& bus) {
  const ZydisMnemonic mnemonic = instruction.mnemonic;
  // A dry run rejects unknown instructions first, as reading a device's register may change it.
  if (!compute(mnemonic, 0, 0, 0, 1)) return Emulated::kUndecodable;

  const Operand& target = instruction.operands[0];
  uint64_t a = 0;
  uint64_t b = 0;
  if (!load(target, registers, bus, a) || !load(instruction.operands[1], registers, bus, b))
    return Emulated::kRefused;
  const uint64_t flags = registers.get(REG_EFL);
  const Result result = compute(mnemonic, a, b, flags, target.size).value_or(Result{});
  const bool compares = mnemonic == ZYDIS_MNEMONIC_CMP || mnemonic == ZYDIS_MNEMONIC_TEST;
  if (!compares && !store(target, registers, bus, result.value)) return Emulated::kRefused;
  registers.set(REG_EFL, (flags & ~kArithmeticFlags) | result.flags);
  return Emulated::kDone;
}

}  // namespace

Emulated execute_integer(const Instruction& instruction, Registers& registers, const Bus& bus) {
  switch (instruction.mnemonic) {
    case ZYDIS_MNEMONIC_MOV:
    case ZYDIS_MNEMONIC_MOVNTI:
    case ZYDIS_MNEMONIC_MOVZX:
      return transfer(instruction, registers, bus, unchanged);
    case ZYDIS_MNEMONIC_MOVSX:
    case ZYDIS_MNEMONIC_MOVSXD:
      return transfer(instruction, registers, bus, sign_extended);
    case ZYDIS_MNEMONIC_MOVBE:
      return transfer(instruction, registers, bus, byte_swapped);
    default:
      return arithmetic(instruction, registers, bus);
  }
}

}  // namespace devgate::preload
