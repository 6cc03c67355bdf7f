#include "client/preload/emulator_decode.h"

#include <Zydis/Decoder.h>
#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <span>

namespace devgate::preload {
namespace {

using Kind = Operand::Kind;

// Threads that load the library at once store the same pointers.
constinit std::atomic<decltype(&ZydisDecoderInit)> zydis_init = nullptr;
constinit std::atomic<decltype(&ZydisDecoderDecodeFull)> zydis_decode = nullptr;

// Maps a register's number in the encoding to its index in gregs.
constexpr std::array<size_t, 16> kPlaces = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                            REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                            REG_R12, REG_R13, REG_R14, REG_R15};

struct RegisterRun {
  ZydisRegister first;
  ZydisRegister last;
  Operand operand;  // the first register; a general one has its encoded index
};

constexpr std::array<RegisterRun, 9> kRegisterRuns = {{
    {ZYDIS_REGISTER_AL, ZYDIS_REGISTER_BL, {Kind::kGeneral, 1}},
    {ZYDIS_REGISTER_AH, ZYDIS_REGISTER_BH, {Kind::kGeneral, 1, 0, true}},
    {ZYDIS_REGISTER_SPL, ZYDIS_REGISTER_R15B, {Kind::kGeneral, 1, 4}},
    {ZYDIS_REGISTER_AX, ZYDIS_REGISTER_R15W, {Kind::kGeneral, 2}},
    {ZYDIS_REGISTER_EAX, ZYDIS_REGISTER_R15D, {Kind::kGeneral, 4}},
    {ZYDIS_REGISTER_RAX, ZYDIS_REGISTER_R15, {Kind::kGeneral, 8}},
    {ZYDIS_REGISTER_XMM0, ZYDIS_REGISTER_XMM31, {Kind::kVector, 16}},
    {ZYDIS_REGISTER_YMM0, ZYDIS_REGISTER_YMM31, {Kind::kVector, 32}},
    {ZYDIS_REGISTER_ZMM0, ZYDIS_REGISTER_ZMM31, {Kind::kVector, 64}},
}};

Operand register_operand(ZydisRegister name) {
  for (const RegisterRun& run : kRegisterRuns) {
    if (name < run.first || name > run.last) continue;
    Operand operand = run.operand;
    operand.index += static_cast<size_t>(name - run.first);
    if (operand.kind == Kind::kGeneral) operand.index = kPlaces[operand.index];
    return operand;
  }
  return {};
}

uint64_t address_term(ZydisRegister name, const mcontext_t& context, size_t length) {
  if (name == ZYDIS_REGISTER_NONE) return 0;
  if (name == ZYDIS_REGISTER_RIP) return static_cast<uint64_t>(context.gregs[REG_RIP]) + length;
  return static_cast<uint64_t>(context.gregs[register_operand(name).index]);
}

Operand convert(const ZydisDecodedOperand& from, const mcontext_t& context, size_t length) {
  if (from.type == ZYDIS_OPERAND_TYPE_REGISTER) return register_operand(from.reg.value);
  if (from.type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
    return {.kind = Kind::kImmediate, .value = from.imm.value.u};
  if (from.type != ZYDIS_OPERAND_TYPE_MEMORY || from.mem.type != ZYDIS_MEMOP_TYPE_MEM) return {};
  return {.kind = Kind::kMemory,
          .size = from.size / 8U,
          .value = address_term(from.mem.base, context, length) +
                   address_term(from.mem.index, context, length) * from.mem.scale +
                   static_cast<uint64_t>(from.mem.disp.value)};
}

bool is_supported(const ZydisDecodedInstruction& raw) {
  // LOCK cannot be emulated, and no compiler accesses a mapping through FS or GS.
  constexpr ZydisInstructionAttributes kUnsupported =
      ZYDIS_ATTRIB_HAS_LOCK | ZYDIS_ATTRIB_HAS_SEGMENT_FS | ZYDIS_ATTRIB_HAS_SEGMENT_GS;
  return (raw.attributes & kUnsupported) == 0 && raw.address_width == 64 &&
         raw.encoding != ZYDIS_INSTRUCTION_ENCODING_MVEX;
}

// The CPU repeats a move for either REP or REPNE.
bool is_repeated(const ZydisDecodedInstruction& raw) {
  return std::ranges::any_of(
      std::span(raw.raw.prefixes).first(raw.raw.prefix_count),
      [](const auto& prefix) { return prefix.value == 0xf2 || prefix.value == 0xf3; });
}

bool add_operands(Instruction& instruction, std::span<const ZydisDecodedOperand> operands,
                  const mcontext_t& context) {
  size_t count = 0;
  bool in_memory = false;
  for (const ZydisDecodedOperand& from : operands) {
    if (from.encoding == ZYDIS_OPERAND_ENCODING_MASK) continue;
    const Operand operand = convert(from, context, instruction.length);
    if (operand.kind == Kind::kNone || count == instruction.operands.size()) return false;
    if (operand.kind == Kind::kVector) instruction.family = Instruction::Family::kVector;
    if (operand.kind == Kind::kMemory) {
      in_memory = true;
      instruction.memory = count;
      instruction.element = from.element_size / 8U;
    }
    instruction.operands[count++] = operand;
  }
  return in_memory;
}

}  // namespace

bool load_zydis() {
  if (zydis_decode.load()) return true;
  // Symbols are bound now, since lazy binding would happen inside the signal handler.
  void* library = dlopen("libZydis.so.4.0", RTLD_NOW | RTLD_LOCAL);
  if (!library) return false;
  void* init = dlsym(library, "ZydisDecoderInit");
  void* decode_full = dlsym(library, "ZydisDecoderDecodeFull");
  if (!init || !decode_full) {
    dlclose(library);
    return false;
  }
  zydis_init = std::bit_cast<decltype(&ZydisDecoderInit)>(init);
  zydis_decode = std::bit_cast<decltype(&ZydisDecoderDecodeFull)>(decode_full);
  return true;
}

std::optional<Instruction> decode(const mcontext_t& context) {
  const auto decode_full = zydis_decode.load();
  if (!decode_full) return std::nullopt;
  ZydisDecoder decoder;
  zydis_init.load()(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);

  // The next page is known to be mapped only if the instruction runs into it.
  constexpr size_t kLongest = ZYDIS_MAX_INSTRUCTION_LENGTH;
  const auto rip = static_cast<uint64_t>(context.gregs[REG_RIP]);
  const auto* code = std::bit_cast<const uint8_t*>(rip);
  ZydisDecodedInstruction raw;
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands;
  ZyanStatus status = decode_full(&decoder, code, std::min(kLongest, kPageBytes - rip % kPageBytes),
                                  &raw, operands.data());
  if (status == ZYDIS_STATUS_NO_MORE_DATA)
    status = decode_full(&decoder, code, kLongest, &raw, operands.data());
  if (!ZYAN_SUCCESS(status) || !is_supported(raw)) return std::nullopt;

  Instruction instruction{.mnemonic = raw.mnemonic, .length = raw.length};
  if (raw.meta.category == ZYDIS_CATEGORY_STRINGOP) {
    instruction.family = Instruction::Family::kString;
    instruction.element = operands[0].size / 8U;
    instruction.repeated = is_repeated(raw);
    return instruction;
  }
  instruction.legacy = raw.encoding == ZYDIS_INSTRUCTION_ENCODING_LEGACY;
  if (raw.encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX) {
    instruction.opmask = raw.raw.evex.aaa;
    instruction.zeroing = raw.raw.evex.z != 0;
  }
  if (!add_operands(instruction, std::span(operands).first(raw.operand_count_visible), context))
    return std::nullopt;
  return instruction;
}

}  // namespace devgate::preload
