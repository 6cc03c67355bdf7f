#include "client/preload/emulator.h"

#include <pthread.h>

#include "client/preload/emulator_execute.h"

namespace devgate::preload {
namespace {

constinit XsaveLayout cpu_layout{};
constinit pthread_once_t cpu_layout_once = PTHREAD_ONCE_INIT;

Emulated execute(const Instruction& instruction, Registers& registers, const Bus& bus) {
  switch (instruction.family) {
    case Instruction::Family::kInteger:
      return execute_integer(instruction, registers, bus);
    case Instruction::Family::kVector:
      return execute_vector(instruction, registers, bus);
    case Instruction::Family::kString:
      return execute_string(instruction, registers, bus);
  }
  return Emulated::kUndecodable;
}

}  // namespace

bool load_decoder() {
  pthread_once(&cpu_layout_once, [] { cpu_layout = read_xsave_layout(); });
  return load_zydis();
}

Emulated emulate_with_layout(ucontext_t& context, const Bus& bus, const XsaveLayout& layout) {
  const std::optional<Instruction> instruction = decode(context.uc_mcontext);
  if (!instruction) return Emulated::kUndecodable;
  Registers registers(context.uc_mcontext, layout);
  const Emulated outcome = execute(*instruction, registers, bus);
  if (outcome == Emulated::kDone)
    registers.set(REG_RIP, registers.get(REG_RIP) + instruction->length);
  return outcome;
}

Emulated emulate(ucontext_t& context, const Bus& bus) {
  return emulate_with_layout(context, bus, cpu_layout);
}

}  // namespace devgate::preload
