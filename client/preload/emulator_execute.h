// The three families of instructions. None of them moves RIP.
#pragma once

#include "client/preload/emulator.h"
#include "client/preload/emulator_decode.h"
#include "client/preload/emulator_registers.h"

namespace devgate::preload {

Emulated execute_integer(const Instruction& instruction, Registers& registers, const Bus& bus);
Emulated execute_vector(const Instruction& instruction, Registers& registers, const Bus& bus);
Emulated execute_string(const Instruction& instruction, Registers& registers, const Bus& bus);

// Like emulate(), but for a signal frame whose XSAVE layout need not be this CPU's.
Emulated emulate_with_layout(ucontext_t& context, const Bus& bus, const XsaveLayout& layout);

constexpr Emulated done_if(bool allowed) { return allowed ? Emulated::kDone : Emulated::kRefused; }

}  // namespace devgate::preload
