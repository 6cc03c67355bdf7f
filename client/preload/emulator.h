// Carries out the instruction that faulted on a checked mapping. It needs libc alone.
#pragma once

#include <ucontext.h>

#include <cstddef>
#include <cstdint>

namespace devgate::preload {

// Access to the program's memory, checked or not. Each function returns false on a refusal.
struct Bus {
  bool (*read)(uint64_t address, void* to, size_t length);
  bool (*write)(uint64_t address, const void* from, size_t length);
};

enum class Emulated : uint8_t {
  kDone,         // the context points to the next instruction
  kRefused,      // the context is as a fault there would leave it
  kUndecodable,  // nothing was touched
};

// Loads Zydis. It is not signal-safe, and may be called again. False if the library is missing.
bool load_decoder();

// Signal-safe, once the decoder is loaded.
Emulated emulate(ucontext_t& context, const Bus& bus);

}  // namespace devgate::preload
