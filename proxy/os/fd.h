// Owned descriptors, and system call results as values.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "policy/result.h"

namespace devgate {

class UniqueFd {
 public:
  UniqueFd() = default;
  explicit UniqueFd(int number) : number_(number) {}
  UniqueFd(UniqueFd&& other) noexcept : number_(other.release()) {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    const UniqueFd old(std::exchange(number_, other.release()));
    return *this;
  }
  UniqueFd(const UniqueFd&) = delete;
  UniqueFd& operator=(const UniqueFd&) = delete;
  ~UniqueFd() {
    if (number_ >= 0) ::close(number_);
  }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_ = -1;
};

// Wraps the result of a call that returns -1 and sets errno.
template <class T>
SysResult<T> sys(T returned) {
  if (returned == -1) return fail(errno);
  return returned;
}

inline SysResult<UniqueFd> sys_fd(long returned) {
  if (returned < 0) return fail(errno);
  return UniqueFd(static_cast<int>(returned));
}

inline std::string describe(Errno error) { return std::generic_category().message(error.value); }

// Turns an errno into "`what`: cause".
template <class T>
Result<T> explain(SysResult<T> result, std::string_view what) {
  if (!result) return fail(std::string(what) + ": " + describe(result.error()));
  return detail::succeed<Error>(result);
}

}  // namespace devgate
