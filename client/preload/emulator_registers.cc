#include "client/preload/emulator_registers.h"

#include <cpuid.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace devgate::preload {
namespace {

// State components, and the size of each.
constexpr size_t kXmm = 1;
constexpr size_t kYmmHigh = 2;
constexpr size_t kOpmasks = 5;
constexpr size_t kZmmHigh = 6;
constexpr size_t kZmm16To31 = 7;
constexpr std::array<size_t, 8> kSizes = {0, 256, 256, 0, 0, 64, 512, 1024};

constexpr uint32_t kXmmOffset = 160;
// The kernel describes the frame in bytes that FXSAVE leaves to software (struct _fpx_sw_bytes).
constexpr size_t kMagicOffset = 464;
constexpr size_t kFeaturesOffset = 472;
constexpr size_t kSizeOffset = 480;
constexpr uint32_t kXsaveMagic = 0x46505853;
// XSTATE_BV. A component whose bit is clear is all zeros, whatever the frame holds in its place.
constexpr size_t kInUseOffset = 512;

template <typename T>
T load(const uint8_t* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

}  // namespace

XsaveLayout read_xsave_layout() {
  XsaveLayout layout{};
  for (const size_t number : {kYmmHigh, kOpmasks, kZmmHigh, kZmm16To31}) {
    unsigned size = 0;
    unsigned offset = 0;
    unsigned unused = 0;
    if (__get_cpuid_count(0xd, static_cast<unsigned>(number), &size, &offset, &unused, &unused) &&
        size == kSizes[number])
      layout[number] = offset;
  }
  return layout;
}

uint64_t Registers::general(const Operand& operand) const {
  return low_bytes(get(operand.index) >> (operand.high_byte ? 8 : 0), operand.size);
}

void Registers::set_general(const Operand& operand, uint64_t value) {
  const unsigned shift = operand.high_byte ? 8 : 0;
  const uint64_t mask = low_bytes(UINT64_MAX, operand.size) << shift;
  // A 32-bit write clears the upper half, but narrower ones keep the rest.
  const uint64_t kept = operand.size < 4 ? get(operand.index) & ~mask : 0;
  set(operand.index, kept | ((value << shift) & mask));
}

bool Registers::has_vector(const Operand& operand) const {
  if (operand.index >= 16) return component(kZmm16To31) != nullptr;
  if (operand.size == 64 && !component(kZmmHigh)) return false;
  return component(operand.size == 16 ? kXmm : kYmmHigh) != nullptr;
}

bool Registers::has_opmasks() const { return component(kOpmasks) != nullptr; }

Vector Registers::vector(size_t index) const {
  Vector value{};
  if (index >= 16) {
    read(kZmm16To31, (index - 16) * 64, value.data(), 64);
    return value;
  }
  read(kXmm, index * 16, value.data(), 16);
  read(kYmmHigh, index * 16, &value[16], 16);
  read(kZmmHigh, index * 32, &value[32], 32);
  return value;
}

void Registers::set_vector(size_t index, const Vector& value) {
  if (index >= 16) {
    write(kZmm16To31, (index - 16) * 64, value.data(), 64);
    return;
  }
  write(kXmm, index * 16, value.data(), 16);
  write(kYmmHigh, index * 16, &value[16], 16);
  write(kZmmHigh, index * 32, &value[32], 32);
}

uint64_t Registers::opmask(size_t index) const {
  uint64_t value = 0;
  read(kOpmasks, index * sizeof value, &value, sizeof value);
  return value;
}

uint8_t* Registers::area() const { return std::bit_cast<uint8_t*>(context_.fpregs); }

bool Registers::is_xsave() const { return load<uint32_t>(area() + kMagicOffset) == kXsaveMagic; }

uint8_t* Registers::component(size_t number) const {
  if (!context_.fpregs) return nullptr;
  if (number == kXmm) return area() + kXmmOffset;
  const bool present = layout_[number] != 0 && is_xsave() &&
                       ((load<uint64_t>(area() + kFeaturesOffset) >> number) & 1) != 0 &&
                       layout_[number] + kSizes[number] <= load<uint32_t>(area() + kSizeOffset);
  return present ? area() + layout_[number] : nullptr;
}

bool Registers::in_use(size_t number) const {
  return !is_xsave() || ((area()[kInUseOffset] >> number) & 1) != 0;
}

void Registers::read(size_t number, size_t offset, void* to, size_t length) const {
  const uint8_t* start = component(number);
  if (start && in_use(number)) std::memcpy(to, start + offset, length);
}

void Registers::write(size_t number, size_t offset, const uint8_t* from, size_t length) {
  uint8_t* start = component(number);
  if (!start) return;
  if (!in_use(number)) {
    // Upper lanes that are in use slow down the program's SSE code, so zeros leave them unused.
    if (std::all_of(from, from + length, [](uint8_t byte) { return byte == 0; })) return;
    std::memset(start, 0, kSizes[number]);
    area()[kInUseOffset] |= static_cast<uint8_t>(1U << number);
  }
  std::memcpy(start + offset, from, length);
}

}  // namespace devgate::preload
