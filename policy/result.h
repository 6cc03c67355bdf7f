// Errors as values. `Errno` is what a driver or the kernel says; `Error` is for a person to read.
#pragma once

#include <string>
#include <tl/expected.hpp>
#include <utility>

namespace devgate {

struct Errno {
  int value = 0;
  bool operator==(const Errno&) const = default;
};

struct Error {
  std::string message;
};

template <class T = void>
using SysResult = tl::expected<T, Errno>;

template <class T = void>
using Result = tl::expected<T, Error>;

inline tl::unexpected<Errno> fail(int number) { return tl::unexpected(Errno{number}); }

inline tl::unexpected<Error> fail(std::string message) {
  return tl::unexpected(Error{std::move(message)});
}

namespace detail {
template <class T, class E>
T unwrap(tl::expected<T, E>& result) {
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}
}  // namespace detail

}  // namespace devgate

// Yields the value of an expected, or returns its error from the enclosing function.
#define TRY(...)                                            \
  __extension__({                                           \
    auto tried_ = (__VA_ARGS__);                            \
    if (!tried_) return tl::unexpected(std::move(tried_).error()); \
    ::devgate::detail::unwrap(tried_);                      \
  })
