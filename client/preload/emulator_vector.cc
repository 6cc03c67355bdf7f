// Moves between memory and SSE, AVX or AVX-512 registers.
#include <cstring>

#include "client/preload/emulator_execute.h"

namespace devgate::preload {
namespace {

// Which part of the register the memory operand stands for.
enum class Form : uint8_t {
  kUnknown,
  kWhole,
  kScalar,   // the first element; a load clears the others
  kLowHalf,  // of 128 bits; a load of this or the next two forms keeps the rest
  kHighHalf,
  kLane,       // the lane that the immediate selects
  kBroadcast,  // every lane
};

Form form_of(const Instruction& instruction) {
  switch (instruction.mnemonic) {
    case ZYDIS_MNEMONIC_MOVUPS:
    case ZYDIS_MNEMONIC_VMOVUPS:
    case ZYDIS_MNEMONIC_MOVUPD:
    case ZYDIS_MNEMONIC_VMOVUPD:
    case ZYDIS_MNEMONIC_MOVAPS:
    case ZYDIS_MNEMONIC_VMOVAPS:
    case ZYDIS_MNEMONIC_MOVAPD:
    case ZYDIS_MNEMONIC_VMOVAPD:
    case ZYDIS_MNEMONIC_MOVDQU:
    case ZYDIS_MNEMONIC_VMOVDQU:
    case ZYDIS_MNEMONIC_MOVDQA:
    case ZYDIS_MNEMONIC_VMOVDQA:
    case ZYDIS_MNEMONIC_LDDQU:
    case ZYDIS_MNEMONIC_VLDDQU:
    case ZYDIS_MNEMONIC_MOVNTPS:
    case ZYDIS_MNEMONIC_VMOVNTPS:
    case ZYDIS_MNEMONIC_MOVNTPD:
    case ZYDIS_MNEMONIC_VMOVNTPD:
    case ZYDIS_MNEMONIC_MOVNTDQ:
    case ZYDIS_MNEMONIC_VMOVNTDQ:
    case ZYDIS_MNEMONIC_MOVNTDQA:
    case ZYDIS_MNEMONIC_VMOVNTDQA:
    case ZYDIS_MNEMONIC_VMOVDQU8:
    case ZYDIS_MNEMONIC_VMOVDQU16:
    case ZYDIS_MNEMONIC_VMOVDQU32:
    case ZYDIS_MNEMONIC_VMOVDQU64:
    case ZYDIS_MNEMONIC_VMOVDQA32:
    case ZYDIS_MNEMONIC_VMOVDQA64:
      return Form::kWhole;
    case ZYDIS_MNEMONIC_MOVD:
    case ZYDIS_MNEMONIC_VMOVD:
    case ZYDIS_MNEMONIC_MOVQ:
    case ZYDIS_MNEMONIC_VMOVQ:
    case ZYDIS_MNEMONIC_MOVSS:
    case ZYDIS_MNEMONIC_VMOVSS:
    case ZYDIS_MNEMONIC_MOVSD:
    case ZYDIS_MNEMONIC_VMOVSD:
    case ZYDIS_MNEMONIC_MOVNTSS:
    case ZYDIS_MNEMONIC_MOVNTSD:
      return Form::kScalar;
    case ZYDIS_MNEMONIC_MOVLPS:
    case ZYDIS_MNEMONIC_VMOVLPS:
    case ZYDIS_MNEMONIC_MOVLPD:
    case ZYDIS_MNEMONIC_VMOVLPD:
      return Form::kLowHalf;
    case ZYDIS_MNEMONIC_MOVHPS:
    case ZYDIS_MNEMONIC_VMOVHPS:
    case ZYDIS_MNEMONIC_MOVHPD:
    case ZYDIS_MNEMONIC_VMOVHPD:
      return Form::kHighHalf;
    case ZYDIS_MNEMONIC_PINSRB:
    case ZYDIS_MNEMONIC_VPINSRB:
    case ZYDIS_MNEMONIC_PINSRW:
    case ZYDIS_MNEMONIC_VPINSRW:
    case ZYDIS_MNEMONIC_PINSRD:
    case ZYDIS_MNEMONIC_VPINSRD:
    case ZYDIS_MNEMONIC_PINSRQ:
    case ZYDIS_MNEMONIC_VPINSRQ:
    case ZYDIS_MNEMONIC_PEXTRB:
    case ZYDIS_MNEMONIC_VPEXTRB:
    case ZYDIS_MNEMONIC_PEXTRW:
    case ZYDIS_MNEMONIC_VPEXTRW:
    case ZYDIS_MNEMONIC_PEXTRD:
    case ZYDIS_MNEMONIC_VPEXTRD:
    case ZYDIS_MNEMONIC_PEXTRQ:
    case ZYDIS_MNEMONIC_VPEXTRQ:
    case ZYDIS_MNEMONIC_EXTRACTPS:
    case ZYDIS_MNEMONIC_VEXTRACTPS:
    case ZYDIS_MNEMONIC_VINSERTF128:
    case ZYDIS_MNEMONIC_VINSERTF32X4:
    case ZYDIS_MNEMONIC_VINSERTF64X2:
    case ZYDIS_MNEMONIC_VINSERTF32X8:
    case ZYDIS_MNEMONIC_VINSERTF64X4:
    case ZYDIS_MNEMONIC_VINSERTI128:
    case ZYDIS_MNEMONIC_VINSERTI32X4:
    case ZYDIS_MNEMONIC_VINSERTI64X2:
    case ZYDIS_MNEMONIC_VINSERTI32X8:
    case ZYDIS_MNEMONIC_VINSERTI64X4:
    case ZYDIS_MNEMONIC_VEXTRACTF128:
    case ZYDIS_MNEMONIC_VEXTRACTF32X4:
    case ZYDIS_MNEMONIC_VEXTRACTF64X2:
    case ZYDIS_MNEMONIC_VEXTRACTF32X8:
    case ZYDIS_MNEMONIC_VEXTRACTF64X4:
    case ZYDIS_MNEMONIC_VEXTRACTI128:
    case ZYDIS_MNEMONIC_VEXTRACTI32X4:
    case ZYDIS_MNEMONIC_VEXTRACTI64X2:
    case ZYDIS_MNEMONIC_VEXTRACTI32X8:
    case ZYDIS_MNEMONIC_VEXTRACTI64X4:
      return Form::kLane;
    case ZYDIS_MNEMONIC_VBROADCASTSS:
    case ZYDIS_MNEMONIC_VBROADCASTSD:
    case ZYDIS_MNEMONIC_VPBROADCASTB:
    case ZYDIS_MNEMONIC_VPBROADCASTW:
    case ZYDIS_MNEMONIC_VPBROADCASTD:
    case ZYDIS_MNEMONIC_VPBROADCASTQ:
    case ZYDIS_MNEMONIC_VBROADCASTF128:
    case ZYDIS_MNEMONIC_VBROADCASTF32X4:
    case ZYDIS_MNEMONIC_VBROADCASTF64X4:
    case ZYDIS_MNEMONIC_VBROADCASTI128:
    case ZYDIS_MNEMONIC_VBROADCASTI32X4:
    case ZYDIS_MNEMONIC_VBROADCASTI64X4:
      return Form::kBroadcast;
    case ZYDIS_MNEMONIC_MOVDDUP:
    case ZYDIS_MNEMONIC_VMOVDDUP:
      return instruction.operands[0].size == 16 ? Form::kBroadcast : Form::kUnknown;
    default:
      return Form::kUnknown;
  }
}

// Where the memory operand starts within a register of this width.
size_t lane_offset(const Instruction& instruction, Form form, size_t width) {
  if (form == Form::kHighHalf) return 8;
  if (form != Form::kLane) return 0;
  // The immediate comes last, after the memory operand or the register that is stored.
  const Operand& immediate = instruction.operands[instruction.memory == 2 ? 3 : 2];
  return immediate.value * instruction.operands[instruction.memory].size % width;
}

// Calls access(offset, length) for each run of bytes that the opmask leaves on, until one fails.
template <typename Access>
bool for_each_run(const Instruction& instruction, const Registers& registers, Access access) {
  const size_t size = instruction.operands[instruction.memory].size;
  if (instruction.opmask == 0) return access(0, size);
  const uint64_t mask = registers.opmask(instruction.opmask);
  const size_t element = instruction.element;
  for (size_t start = 0; start < size;) {
    size_t end = start;
    while (end < size && ((mask >> (end / element)) & 1)) end += element;
    if (end > start && !access(start, end - start)) return false;
    start = end + element;
  }
  return true;
}

bool store(const Instruction& instruction, Form form, const Registers& registers, const Bus& bus) {
  const Operand& source = instruction.operands[1];
  const Vector value = registers.vector(source.index);
  const size_t lane = lane_offset(instruction, form, source.size);
  return for_each_run(instruction, registers, [&](size_t offset, size_t length) {
    return bus.write(instruction.operands[0].value + offset, &value[lane + offset], length);
  });
}

// Returns the value that the destination holds in the bytes that the load does not write.
Vector background(const Instruction& instruction, Form form, const Registers& registers) {
  // That value comes from the destination itself, unless VEX or EVEX names another source.
  Vector value = registers.vector(instruction.operands[instruction.memory - 1].index);
  const size_t width = instruction.operands[0].size;
  if (form == Form::kScalar || instruction.zeroing) std::memset(value.data(), 0, width);
  if (!instruction.legacy) std::memset(value.data() + width, 0, value.size() - width);
  return value;
}

bool load(const Instruction& instruction, Form form, Registers& registers, const Bus& bus) {
  const Operand& target = instruction.operands[0];
  const Operand& source = instruction.operands[instruction.memory];
  Vector value = background(instruction, form, registers);
  const size_t lane = lane_offset(instruction, form, target.size);
  const bool allowed = for_each_run(instruction, registers, [&](size_t offset, size_t length) {
    return bus.read(source.value + offset, &value[lane + offset], length);
  });
  if (!allowed) return false;
  if (form == Form::kBroadcast)
    for (size_t i = source.size; i < target.size; ++i) value[i] = value[i - source.size];
  registers.set_vector(target.index, value);
  return true;
}

}  // namespace

Emulated execute_vector(const Instruction& instruction, Registers& registers, const Bus& bus) {
  const Form form = form_of(instruction);
  if (form == Form::kUnknown) return Emulated::kUndecodable;
  if (instruction.opmask != 0 && (form != Form::kWhole || !registers.has_opmasks()))
    return Emulated::kUndecodable;
  for (const Operand& operand : instruction.operands)
    if (operand.kind == Operand::Kind::kVector && !registers.has_vector(operand))
      return Emulated::kUndecodable;
  return done_if(instruction.memory == 0 ? store(instruction, form, registers, bus)
                                         : load(instruction, form, registers, bus));
}

}  // namespace devgate::preload
