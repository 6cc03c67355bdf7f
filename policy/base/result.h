// Errors as values. `Errno` is what a driver or the kernel says; `Error` is for a person to read.
#pragma once

#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>
#include <tl/expected.hpp>
#include <type_traits>
#include <utility>

namespace devgate {

struct Errno {
  int value = 0;
  bool operator==(const Errno&) const = default;
};

struct Error {
  std::string message;
  std::string suggestion;  // a hint at what the user may have meant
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

// Converts a successful result to an expected with another error type.
template <class Other, class T, class E>
tl::expected<T, Other> succeed(tl::expected<T, E>& result) {
  if constexpr (std::is_void_v<T>) {
    return {};
  } else {
    return std::move(*result);
  }
}
}  // namespace detail

// Wraps the result of a call that returns -1 and sets errno.
template <class T>
SysResult<T> sys(T returned) {
  if (returned == -1) return fail(errno);
  return returned;
}

inline std::string describe(Errno error) { return std::generic_category().message(error.value); }

// Turns an errno into "`what`: cause".
template <class T>
Result<T> explain(SysResult<T> result, std::string_view what) {
  if (!result) return fail(std::string(what) + ": " + describe(result.error()));
  return detail::succeed<Error>(result);
}

}  // namespace devgate

// Yields the value of an expected, or returns its error from the enclosing function.
#define TRY(...) DEVGATE_TRY_AS(DEVGATE_JOIN(tried_, __COUNTER__), __VA_ARGS__)
#define DEVGATE_TRY_AS(name, ...)                                \
  __extension__({                                                \
    auto name = (__VA_ARGS__);                                   \
    if (!(name)) return tl::unexpected(std::move(name).error()); \
    ::devgate::detail::unwrap(name);                             \
  })
#define DEVGATE_JOIN(a, b) DEVGATE_PASTE(a, b)
#define DEVGATE_PASTE(a, b) a##b
