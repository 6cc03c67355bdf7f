// Checked reading of JSON integers. The JSON library silently truncates, wraps and rounds them.
#pragma once

#include <cstdint>
#include <utility>

namespace devgate {

// Throws if the value does not fit, as the JSON library does for a value of the wrong type.
template <class Integer, class Json>
Integer integer_in(const Json& value) {
  const bool fits =
      value.is_number_unsigned()
          ? std::in_range<Integer>(value.template get<uint64_t>())
          : value.is_number_integer() && std::in_range<Integer>(value.template get<int64_t>());
  if (fits) return value.template get<Integer>();
  constexpr int kNumberOverflow = 406;
  throw Json::out_of_range::create(kNumberOverflow,
                                   value.dump() + " is not a whole number in range", nullptr);
}

}  // namespace devgate
