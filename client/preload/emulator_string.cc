// Emulates MOVS, STOS and LODS. The registers are updated after each access, so a refusal leaves
// them as a fault would.
#include <algorithm>
#include <cstring>

#include "client/preload/emulator_execute.h"

namespace devgate::preload {
namespace {

constexpr uint64_t kDirectionFlag = 0x400;

enum class Operation : uint8_t { kUnknown, kMove, kStore, kLoad };

Operation operation_of(ZydisMnemonic mnemonic) {
  switch (mnemonic) {
    case ZYDIS_MNEMONIC_MOVSB:
    case ZYDIS_MNEMONIC_MOVSW:
    case ZYDIS_MNEMONIC_MOVSD:
    case ZYDIS_MNEMONIC_MOVSQ:
      return Operation::kMove;
    case ZYDIS_MNEMONIC_STOSB:
    case ZYDIS_MNEMONIC_STOSW:
    case ZYDIS_MNEMONIC_STOSD:
    case ZYDIS_MNEMONIC_STOSQ:
      return Operation::kStore;
    case ZYDIS_MNEMONIC_LODSB:
    case ZYDIS_MNEMONIC_LODSW:
    case ZYDIS_MNEMONIC_LODSD:
    case ZYDIS_MNEMONIC_LODSQ:
      return Operation::kLoad;
    default:
      return Operation::kUnknown;
  }
}

class StringRun {
 public:
  StringRun(const Instruction& instruction, Operation operation, Registers& registers,
            const Bus& bus)
      : registers_(registers),
        bus_(bus),
        operation_(operation),
        element_(instruction.element),
        repeated_(instruction.repeated),
        backward_((registers.get(REG_EFL) & kDirectionFlag) != 0) {}

  bool run() {
    if (!repeated_) return step();
    while (registers_.get(REG_RCX) != 0) {
      const size_t count = chunk_elements();
      if (!(count > 1 ? chunk(count) : step())) return false;
    }
    return true;
  }

 private:
  // The number of elements in one access. A chunk stays in one page, and so in one mapping.
  size_t chunk_elements() const {
    if (backward_ || operation_ == Operation::kLoad) return 1;
    const uint64_t to = registers_.get(REG_RDI);
    uint64_t bytes = kPageBytes - to % kPageBytes;
    if (operation_ == Operation::kMove) {
      const uint64_t from = registers_.get(REG_RSI);
      bytes = std::min(bytes, kPageBytes - from % kPageBytes);
      // A move onto its own source reads what it has just written.
      if (to > from) bytes = std::min(bytes, to - from);
    }
    return std::min(bytes / element_, registers_.get(REG_RCX));
  }

  // A refused chunk is tried again element by element, to stop exactly where the CPU would.
  bool chunk(size_t count) {
    std::array<uint8_t, kPageBytes> buffer;
    if (!fetch(buffer.data(), count)) {
      for (size_t i = 0; i < count; ++i)
        if (!step()) return false;
      return true;
    }
    if (deliver(buffer.data(), count)) return true;
    for (size_t i = 0; i < count; ++i)
      if (!deliver(&buffer[i * element_], 1)) return false;
    return true;
  }

  bool step() {
    std::array<uint8_t, 8> buffer{};
    return fetch(buffer.data(), 1) && deliver(buffer.data(), 1);
  }

  bool fetch(uint8_t* to, size_t count) const {
    if (operation_ != Operation::kStore)
      return bus_.read(registers_.get(REG_RSI), to, count * element_);
    const uint64_t value = registers_.get(REG_RAX);
    for (size_t i = 0; i < count; ++i) std::memcpy(to + i * element_, &value, element_);
    return true;
  }

  bool deliver(const uint8_t* from, size_t count) {
    const uint64_t bytes = count * element_;
    if (operation_ == Operation::kLoad) {
      uint64_t value = 0;
      std::memcpy(&value, from, element_);
      registers_.set_general({Operand::Kind::kGeneral, element_, REG_RAX}, value);
    } else if (!bus_.write(registers_.get(REG_RDI), from, bytes)) {
      return false;
    }
    const uint64_t stride = backward_ ? -bytes : bytes;
    if (operation_ != Operation::kStore) registers_.set(REG_RSI, registers_.get(REG_RSI) + stride);
    if (operation_ != Operation::kLoad) registers_.set(REG_RDI, registers_.get(REG_RDI) + stride);
    if (repeated_) registers_.set(REG_RCX, registers_.get(REG_RCX) - count);
    return true;
  }

  Registers& registers_;
  const Bus& bus_;
  Operation operation_;
  size_t element_;
  bool repeated_;
  bool backward_;
};

}  // namespace

Emulated execute_string(const Instruction& instruction, Registers& registers, const Bus& bus) {
  const Operation operation = operation_of(instruction.mnemonic);
  if (operation == Operation::kUnknown) return Emulated::kUndecodable;
  return done_if(StringRun(instruction, operation, registers, bus).run());
}

}  // namespace devgate::preload
