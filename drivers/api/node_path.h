// The placeholders in a profile's node paths.
#pragma once

#include <string>
#include <string_view>

#include "policy/profile/profile.h"

namespace devgate::drivers {

inline constexpr std::string_view kNumber = "{n}";
inline constexpr std::string_view kIommuGroup = "{iommu_group}";

inline bool uses(const policy::Node& node, std::string_view placeholder) {
  return node.path.find(placeholder) != std::string::npos;
}

// Whether each device has its own copy of this node. /dev/vfio/vfio, for one, is shared.
inline bool is_per_device(const policy::Node& node) {
  return uses(node, kNumber) || uses(node, kIommuGroup);
}

inline std::string path_of(const policy::Node& node, std::string_view number,
                           std::string_view group) {
  std::string path = node.path;
  for (const auto& [placeholder, value] : {std::pair{kNumber, number}, {kIommuGroup, group}}) {
    const size_t at = path.find(placeholder);
    if (at != std::string::npos) path.replace(at, placeholder.size(), value);
  }
  return path;
}

// Whether a node with the profile's `pattern` could have this path.
inline bool matches_node_pattern(std::string_view pattern, std::string_view path) {
  const size_t start = pattern.find('{');
  if (start == std::string_view::npos || pattern.substr(0, start) != path.substr(0, start))
    return pattern == path;
  const size_t end = std::min(path.find_first_not_of("0123456789", start), path.size());
  return end > start && path.substr(end) == pattern.substr(pattern.find('}') + 1);
}

}  // namespace devgate::drivers
