// Any instruction that the emulator takes must do what the CPU does.
#include "tests/fuzz/fuzz.h"
#include "tests/unit/client/preload/emulator_rig.h"

namespace devgate::preload {
namespace {

constexpr size_t kLongest = 15;
// As Cpu::general has them.
constexpr std::array kOrder{REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RBP, REG_RSI, REG_RDI, REG_R8,
                            REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};

bool is_well_inside(uint64_t address) { return address - window(kPageBytes) < kPageBytes; }

// It must fault in the window before it does anything, and use only what Cpu holds.
bool is_safe_to_run(const Instruction& instruction, const Cpu& cpu) {
  if (instruction.family == Instruction::Family::kString) {
    return is_well_inside(cpu.general[kRsi]) && is_well_inside(cpu.general[kRdi]) &&
           cpu.general[kRcx] < 256;
  }
  const auto is_elsewhere = [](const Operand& operand) {
    return (operand.kind == Operand::Kind::kGeneral && operand.index == REG_RSP) ||
           (operand.kind == Operand::Kind::kVector && (operand.index >= 16 || operand.size > 32));
  };
  return is_well_inside(instruction.operands.at(instruction.memory).value) &&
         instruction.opmask == 0 && std::ranges::none_of(instruction.operands, is_elsewhere);
}

TEST_CASE("emulator") {
  auto* code = static_cast<uint8_t*>(mmap(nullptr, kPageBytes, PROT_READ | PROT_WRITE | PROT_EXEC,
                                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  Rig rig;
  const Memory pattern = rig.memory;
  test::fuzz([&](test::Input& input) {
    std::ranges::copy(input.take<std::array<uint8_t, kLongest>>(), code);
    rig.random.seed(input.take());
    rig.memory = pattern;
    rig.shuffle();
    mcontext_t context{};
    context.gregs[REG_RIP] = std::bit_cast<greg_t>(code);
    for (size_t index = 0; index < kOrder.size(); ++index) {
      uint64_t& value = rig.cpu.general.at(index);
      value = input.near(input.flag() ? value : window(kPageBytes + 2048));
      context.gregs[kOrder.at(index)] = static_cast<greg_t>(value);
    }
    if (input.flag()) rig.cpu.flags |= kBackward;
    const auto instruction = decode(context);
    if (!instruction || !is_safe_to_run(*instruction, rig.cpu)) return;
    code[instruction->length] = 0xc3;  // ret

    const Cpu actual = rig.emulated(code);
    if (device.outcome != Emulated::kDone) {
      REQUIRE(device.outcome == Emulated::kUndecodable);
      REQUIRE(device.reads + device.writes == 0);
    } else if (device.reads + device.writes > 0) {
      require_same(actual, rig.native(code));
      REQUIRE((device.memory == emulator_window));
    }
  });
}

}  // namespace
}  // namespace devgate::preload
