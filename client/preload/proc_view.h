// A container's runtime mounts nothing inside /proc. So if the sandbox's view has a replacement for
// a file in /proc, the replacement is opened instead.
#pragma once

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <string_view>

namespace devgate::preload {

class ProcView {
 public:
  explicit ProcView(const char* path) : path_(path) {
    // `devgate run` has no such directory, and mounts the replacements in /proc itself.
    constexpr std::string_view kView = "/dev/devgate";
    constexpr std::string_view kStart = "/proc/d";  // of "devices" and "driver"
    if (path == nullptr || std::strncmp(path, kStart.data(), kStart.size()) != 0) return;
    const size_t length = std::strlen(path) + 1;
    if (kView.size() + length > text_.size()) return;
    std::memcpy(text_.data(), kView.data(), kView.size());
    std::memcpy(&text_[kView.size()], path, length);
    const int errno_before = errno;
    if (::access(text_.data(), F_OK) == 0) path_ = text_.data();
    errno = errno_before;
  }
  ProcView(const ProcView&) = delete;
  ProcView& operator=(const ProcView&) = delete;
  ProcView(ProcView&&) = delete;
  ProcView& operator=(ProcView&&) = delete;
  ~ProcView() = default;

  const char* path() const { return path_; }

 private:
  const char* path_;
  std::array<char, 128> text_{};
};

}  // namespace devgate::preload
