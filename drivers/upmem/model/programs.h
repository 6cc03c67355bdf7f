// The model executes no program. These invented instructions, at the start of IRAM, say what a
// thread does once it is booted. With any other instruction the thread ends at once.
#pragma once

#include <cstdint>

namespace devgate::drivers::upmem::model {

inline constexpr uint64_t kEndlessProgram = 0xFFFF'FFFF'DE01;
inline constexpr uint64_t kBreakpointProgram = 0xFFFF'FFFF'DE02;
inline constexpr uint64_t kDmaFaultProgram = 0xFFFF'FFFF'DE03;
inline constexpr uint64_t kMemoryFaultProgram = 0xFFFF'FFFF'DE04;

}  // namespace devgate::drivers::upmem::model
