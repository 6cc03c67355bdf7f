// The emulator against the CPU itself: an instruction runs on ordinary memory, then again on memory
// that faults, and the two results must be the same.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <csignal>
#include <cstring>
#include <random>
#include <vector>

#include "client/preload/emulator.h"
#include "client/preload/emulator_decode.h"
#include "tests/unit/support/catch.h"

namespace devgate::preload {

enum class Group : uint64_t { kBase, kAvx, kAvx2, kString, kUndecodable, kEvex };

struct Row {
  const void* code;
  const char* text;
  Group group;
  size_t width;  // of the access, or of an element in string and EVEX rows
};

struct Cpu {
  std::array<uint64_t, 15> general;
  uint64_t flags;
  std::array<std::array<uint64_t, 4>, 16> vectors;
};

using Memory = std::array<uint8_t, 3 * kPageBytes>;

// From emulator_rows.cc.
extern "C" {
extern Memory emulator_window;
extern Cpu emulator_cpu;
extern const Row emulator_rows;
void emulator_enter(const void* code, uint64_t lanes);
void emulator_return();
}

inline constexpr size_t kRcx = 1;
inline constexpr size_t kRsi = 5;
inline constexpr size_t kRdi = 6;
inline constexpr size_t kR9 = 8;
inline constexpr uint64_t kFlags = 0x8d5;
inline constexpr uint64_t kBackward = 0x400;

// What the Bus has in place of the window, and what it has been asked for.
struct Device {
  Memory memory{};
  size_t limit = sizeof memory;  // accesses that go past it are refused
  bool read_only = false;
  size_t reads = 0;
  size_t writes = 0;
  size_t bytes = 0;
  Emulated outcome = Emulated::kDone;
  bool in_row = false;
};
inline Device device;

inline uint64_t window(size_t offset = 0) {
  return std::bit_cast<uint64_t>(&emulator_window) + offset;
}

inline void* reach(uint64_t address, size_t length) {
  const uint64_t offset = address - window();
  if (offset >= sizeof(Memory)) return std::bit_cast<void*>(address);
  device.bytes += length;
  return offset + length <= device.limit ? &device.memory[offset] : nullptr;
}

inline constexpr Bus kBus = {
    [](uint64_t address, void* to, size_t length) {
      ++device.reads;
      const void* from = reach(address, length);
      if (from) std::memcpy(to, from, length);
      return from != nullptr;
    },
    [](uint64_t address, const void* from, size_t length) {
      ++device.writes;
      void* to = device.read_only ? nullptr : reach(address, length);
      if (to) std::memcpy(to, from, length);
      return to != nullptr;
    },
};

inline void protect(int protection) { mprotect(&emulator_window, sizeof(Memory), protection); }

inline void on_fault(int, siginfo_t* fault, void* frame) {
  auto& context = *static_cast<ucontext_t*>(frame);
  // Any other fault is the CPU's own objection to the instruction.
  const bool in_window = fault->si_signo == SIGSEGV && fault->si_code == SEGV_ACCERR;
  const Emulated outcome = in_window ? emulate(context, kBus) : Emulated::kUndecodable;
  if (outcome == Emulated::kDone) return;
  device.outcome = outcome;
  if (device.in_row)
    context.uc_mcontext.gregs[REG_RIP] = std::bit_cast<greg_t>(&emulator_return);
  else
    protect(PROT_READ | PROT_WRITE);
}

template <typename Action>
void with_faults(Action action) {
  struct sigaction handler{};
  struct sigaction previous{};
  handler.sa_sigaction = on_fault;
  handler.sa_flags = SA_SIGINFO;
  struct sigaction previous_illegal{};
  sigaction(SIGSEGV, &handler, &previous);
  sigaction(SIGILL, &handler, &previous_illegal);
  protect(PROT_NONE);
  action();
  protect(PROT_READ | PROT_WRITE);
  sigaction(SIGSEGV, &previous, nullptr);
  sigaction(SIGILL, &previous_illegal, nullptr);
}

inline std::vector<Row> rows(Group group) {
  std::vector<Row> found;
  for (const Row* row = &emulator_rows; row->code; ++row)
    if (row->group == group) found.push_back(*row);
  return found;
}

inline std::vector<Row> single_access_rows() {
  std::vector<Row> found = rows(Group::kBase);
  if (__builtin_cpu_supports("avx")) std::ranges::copy(rows(Group::kAvx), back_inserter(found));
  if (__builtin_cpu_supports("avx2")) std::ranges::copy(rows(Group::kAvx2), back_inserter(found));
  return found;
}

inline void require_same(const Cpu& actual, const Cpu& expected) {
  REQUIRE(actual.general == expected.general);
  REQUIRE((actual.flags & (kFlags | kBackward)) == (expected.flags & (kFlags | kBackward)));
  REQUIRE(actual.vectors == expected.vectors);
}

struct Rig {
  Rig() {
    REQUIRE(load_decoder());
    for (uint8_t& byte : memory) byte = static_cast<uint8_t>(random());
  }

  // Often at the edges where flags change.
  uint64_t number() {
    const uint64_t edge = uint64_t{1} << ((8U << random() % 4) - 1);
    const std::array<uint64_t, 8> choices = {0,        1,        UINT64_MAX, edge,
                                             edge - 1, random(), random(),   random()};
    return choices[random() % choices.size()];
  }

  void shuffle() {
    device = {memory};
    if (__builtin_cpu_supports("avx")) lanes = 1 + random() % 2;
    for (uint64_t& value : cpu.general) value = number();
    for (auto& vector : cpu.vectors)
      vector = {random(), random(), lanes == 2 ? random() : 0, lanes == 2 ? random() : 0};
    cpu.flags = random() & kFlags;
    cpu.general[kR9] = 8;
    for (const size_t pointer : {kRsi, kRdi}) {
      const size_t offset = 32 * (random() % 256);
      const uint64_t value = number();
      std::memcpy(&memory[offset], &value, sizeof value);
      cpu.general[pointer] = window(offset);
    }
    device.memory = memory;
  }

  Cpu native(const void* code) const {
    emulator_window = memory;
    emulator_cpu = cpu;
    emulator_enter(code, lanes);
    return emulator_cpu;
  }

  Cpu emulated(const void* code) const {
    device.in_row = true;
    emulator_cpu = cpu;
    with_faults([&] { emulator_enter(code, lanes); });
    return emulator_cpu;
  }

  void compare(const void* code) const {
    const Cpu expected = native(code);
    const Cpu actual = emulated(code);
    REQUIRE(device.outcome == Emulated::kDone);
    require_same(actual, expected);
    REQUIRE((device.memory == emulator_window));
  }

  void require_untouched(const void* code, Emulated outcome) const {
    require_same(emulated(code), cpu);
    REQUIRE(device.outcome == outcome);
    REQUIRE((device.memory == memory));
  }

  std::mt19937_64 random{1};
  Memory memory{};
  Cpu cpu{};
  uint64_t lanes = 0;
};

}  // namespace devgate::preload
