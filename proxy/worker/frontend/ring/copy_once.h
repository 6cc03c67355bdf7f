#pragma once

#include <array>
#include <bit>

#include "policy/base/cast.h"

namespace devgate::frontend {

// Copies from memory that a client can write. Each word is loaded exactly once, which a plain copy
// does not promise.
template <class T>
T copy_once(const void* from) {
  std::array<uint64_t, sizeof(T) / sizeof(uint64_t)> words{};
  for (size_t i = 0; i < words.size(); ++i)
    words.at(i) = *pointer_to<volatile uint64_t>(address_of(from) + (i * sizeof(uint64_t)));
  return std::bit_cast<T>(words);
}

}  // namespace devgate::frontend
