#include "policy/review/coverage.h"

#include "policy/review/words.h"

namespace devgate::review {

// No sum can wrap, since windows lie within their region and do not overlap.
RegionCoverage coverage_of(const policy::Policy& policy, size_t region) {
  RegionCoverage coverage;
  for (const policy::Window& window : windows_of(policy, region)) {
    const uint64_t bytes = window.offsets.length();
    if (window.access.read) coverage.readable += bytes;
    if (window.access.write) coverage.writable += bytes;
    if (window.mode == policy::Mode::kDirect) coverage.direct += bytes;
    auto& part = coverage.parts[{window.rule.id, name_of(window.mode), name_of(window.access)}];
    part = {part.windows + 1, part.bytes + bytes};
  }
  return coverage;
}

size_t reachable_ioctls(const policy::Policy& policy) {
  return static_cast<size_t>(std::ranges::count_if(policy.ioctls, &policy::IoctlRules::reachable));
}

}  // namespace devgate::review
