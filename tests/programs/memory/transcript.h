// What a sequence has seen. It lies in shared memory, so it outlasts a crash and forked children
// can add to it. Nothing here allocates or locks, so the child of a raw fork may use it.
#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstring>
#include <string_view>

#include "tests/programs/workloads/workload.h"

namespace sequences {

using namespace workload;

// Only one process may add to it at a time.
class Transcript {
 public:
  template <typename... Parts>
  void Add(const Parts&... parts) {
    (Append(parts), ...);
  }

  void Flush() {
    Expect(std::fwrite(text_.data(), 1, size_, stdout) == size_, "the transcript was not written");
    Check(std::fflush(stdout), "fflush");
    size_ = 0;
  }

 private:
  void Append(std::string_view part) {
    Expect(part.size() <= text_.size() - size_, "the transcript is full");
    size_ += part.copy(&text_[size_], part.size());
  }

  void Append(std::integral auto number) {
    std::array<char, 24> digits{};
    Append({digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr});
  }

  static std::span<char> Shared(size_t size) {
    return Map(size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE);
  }

  std::span<char> text_ = Shared(size_t{64} << 20);
  size_t& size_ = *reinterpret_cast<size_t*>(Shared(kPage).data());
};

// "ok", or the name of the errno that a failed call has just left.
inline const char* Outcome(long result) { return result < 0 ? strerrorname_np(errno) : "ok"; }

}  // namespace sequences
