#include "policy/rules/windows.h"

#include <algorithm>

namespace devgate::policy {

WindowTable::WindowTable(std::vector<Window> windows) : windows_(std::move(windows)) {
  std::ranges::sort(windows_, {}, [](const Window& window) { return window.offsets.start; });
}

std::span<const Window> WindowTable::overlapping(Extent offsets) const {
  const auto first = std::ranges::partition_point(
      windows_, [&](const Window& window) { return window.offsets.end <= offsets.start; });
  const auto last = std::ranges::partition_point(
      windows_, [&](const Window& window) { return window.offsets.start < offsets.end; });
  return {first, std::max(first, last)};
}

Checked<const Window*> WindowTable::decide_access(Extent offsets, Access access) const {
  const auto windows = overlapping(offsets);
  uint64_t covered = offsets.start;
  for (const Window& window : windows) {
    if (window.offsets.start > covered || window.region != windows.front().region) break;
    // A region can appear at two offsets, which may be adjacent. An access must not span both.
    if (window.driver_offset - window.offsets.start !=
        windows.front().driver_offset - windows.front().offsets.start) {
      break;
    }
    if (window.mode == Mode::kDeny) return refuse(window.rule, describe(offsets));
    if (!window.access.covers(access)) return refuse(rules::kReadOnly, describe(offsets));
    covered = window.offsets.end;
  }
  if (windows.empty() || covered < offsets.end) return refuse(rules::kNoWindow, describe(offsets));
  return &windows.front();
}

Checked<std::vector<Window>> WindowTable::decide_mapping(Extent offsets, Access access) const {
  std::vector<Window> parts;
  Rule otherwise = rules::kNoWindow.with(EINVAL);  // drivers give EINVAL for unknown offsets
  for (const Window& window : overlapping(offsets)) {
    if (window.mode == Mode::kDeny) {
      otherwise = window.rule;
    } else if (window.mode == Mode::kDirect && !window.access.covers(access)) {
      return refuse(rules::kReadOnly, describe(offsets));
    } else {
      parts.push_back(window.clipped_to(offsets));
    }
  }
  if (parts.empty()) return refuse(otherwise, describe(offsets));
  return parts;
}

}  // namespace devgate::policy
