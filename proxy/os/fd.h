// Owned descriptors.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <utility>

#include "policy/base/result.h"

namespace devgate::os {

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

inline SysResult<UniqueFd> sys_fd(long returned) {
  if (returned < 0) return fail(errno);
  return UniqueFd(static_cast<int>(returned));
}

}  // namespace devgate::os
