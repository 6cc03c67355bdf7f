// Each target is a Catch2 case that hands a function to libFuzzer, so that it can use the rigs and
// the assertions of the unit tests.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <string_view>

#include "tests/unit/support/catch.h"

namespace devgate::test {

// Gives zeros once it has run out.
class Input {
 public:
  explicit Input(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }
  std::string_view rest() { return text(rest_.size()); }

  std::string_view text(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  template <class T = uint8_t>
  T take() {
    T value{};
    const std::string_view bytes = text(sizeof value);
    if (!bytes.empty()) std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

  uint64_t below(uint64_t end) { return (end <= 256 ? take() : take<uint32_t>()) % end; }
  bool flag() { return below(2) != 0; }

  template <class Range>
  auto one_of(const Range& range) {
    return range[below(std::size(range))];
  }

  // Mostly `usual`, or something near it, or nothing would get past the first check.
  uint64_t near(uint64_t usual) {
    switch (below(16)) {
      case 1:
        return take();
      case 2:
        return usual + (4 * uint64_t{take()});
      case 3:
        return usual + (4096 * uint64_t{take()});
      case 4:
        return usual - take();
      case 5:
        return usual ^ (uint64_t{1} << below(64));
      case 6:
        return take<uint32_t>();
      case 7:
        return take<uint64_t>();
      default:
        return usual;
    }
  }

 private:
  std::string_view rest_;
};

// It ends the process, and does so with a report if `target` throws or fails an assertion.
void fuzz(const std::function<void(Input&)>& target);

// More policy, from $DEVGATE_FUZZ_POLICY. With a rule taken out, harm must be found.
std::string extra_policy();

// For a family whose guard lets no policy do harm, that variable can be "none": no gate at all.
inline bool is_ungated() { return extra_policy() == "none"; }

}  // namespace devgate::test
