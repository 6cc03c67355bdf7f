// Every reinterpretation of memory is here.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

namespace devgate {

inline uint64_t address_of(const void* pointer) { return std::bit_cast<uintptr_t>(pointer); }

template <class T = void>
T* pointer_to(uint64_t address) {
  return std::bit_cast<T*>(address);
}

template <class T>
  requires std::is_trivially_copyable_v<T>
auto bytes_of(T& object) {
  if constexpr (std::is_const_v<T>) {
    return std::as_bytes(std::span<T>(&object, 1));
  } else {
    return std::as_writable_bytes(std::span<T>(&object, 1));
  }
}

inline std::span<const std::byte> text_bytes(std::string_view text) {
  return std::as_bytes(std::span(text));
}

inline std::string_view text_in(std::span<const std::byte> bytes) {
  return {pointer_to<const char>(address_of(bytes.data())), bytes.size()};
}

inline std::span<std::byte> writable_text_bytes(std::string& text) {
  return std::as_writable_bytes(std::span(text));
}

// The kernel reads descriptors and request numbers from the low half of a register.
constexpr int low_int(uint64_t value) { return static_cast<int>(value); }
constexpr uint32_t low_word(uint64_t value) { return static_cast<uint32_t>(value); }

// A signed value as it lies in a register, and back.
constexpr uint64_t as_register(int64_t value) { return static_cast<uint64_t>(value); }
constexpr int64_t as_signed(uint64_t value) { return static_cast<int64_t>(value); }

}  // namespace devgate
