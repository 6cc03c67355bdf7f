// How a candidate policy's verdicts differ from those in a trace.
#pragma once

#include <map>
#include <tuple>

#include "tools/devgate/policy/traces.h"

namespace devgate::cli {

enum class Difference : uint8_t {
  kNewlyRefused,
  kNewlyAllowed,
  kStillRefused,
  kUnjudged,  // it differs, but through an earlier difference or a gap in the trace
  kNone,
};

Difference difference_of(const ReplayedRequest& replayed);

class Comparison {
 public:
  // Gives whether this is the first request with its difference, rule, name and device.
  bool add(const ReplayedRequest& replayed, Difference difference, std::string_view trace);

  bool differs() const {
    return total(Difference::kNewlyRefused) + total(Difference::kNewlyAllowed) > 0;
  }
  std::string text() const;
  std::string json() const;

 private:
  using Key = std::tuple<Difference, std::string, std::string,
                         std::string>;  // with the rule, request and device
  struct Group {
    uint64_t count = 0;
    std::string trace;
    uint64_t first = 0;
    std::string detail;
  };

  uint64_t total(Difference difference) const;

  uint64_t requests_ = 0;
  std::map<Key, Group, std::less<>> groups_;
};

}  // namespace devgate::cli
