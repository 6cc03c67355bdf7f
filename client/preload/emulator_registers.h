// The registers of an interrupted thread, where the kernel's signal frame keeps them.
#pragma once

#include <ucontext.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "client/preload/emulator_decode.h"

namespace devgate::preload {

using Vector = std::array<uint8_t, 64>;

// Where each state component starts in an XSAVE area, by its number; 0 if the CPU lacks it.
using XsaveLayout = std::array<uint32_t, 8>;

// This is slow in a virtual machine, where CPUID traps.
XsaveLayout read_xsave_layout();

constexpr uint64_t low_bytes(uint64_t value, size_t size) {
  return size >= 8 ? value : value & ((uint64_t{1} << (8 * size)) - 1);
}

class Registers {
 public:
  Registers(mcontext_t& context, const XsaveLayout& layout) : context_(context), layout_(layout) {}

  // `place` is an index into gregs.
  uint64_t get(size_t place) const { return static_cast<uint64_t>(context_.gregs[place]); }
  void set(size_t place, uint64_t value) { context_.gregs[place] = static_cast<greg_t>(value); }

  uint64_t general(const Operand& operand) const;
  void set_general(const Operand& operand, uint64_t value);

  // Whether the frame has room for these registers. A missing one reads as zero and is not written.
  bool has_vector(const Operand& operand) const;
  bool has_opmasks() const;

  Vector vector(size_t index) const;
  void set_vector(size_t index, const Vector& value);
  uint64_t opmask(size_t index) const;

 private:
  uint8_t* area() const;
  bool is_xsave() const;
  uint8_t* component(size_t number) const;
  bool in_use(size_t number) const;
  void read(size_t number, size_t offset, void* to, size_t length) const;
  void write(size_t number, size_t offset, const uint8_t* from, size_t length);

  mcontext_t& context_;
  const XsaveLayout& layout_;
};

}  // namespace devgate::preload
