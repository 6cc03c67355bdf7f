// Named numbers and texts that a family reports of a device, and that generic code only carries.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>

namespace devgate::drivers {

using AttributeValue = std::variant<uint64_t, std::string>;
using AttributeMap = std::map<std::string, AttributeValue>;

// 0 or "" if the map has no `T` of that name.
template <class T>
T attribute(const AttributeMap& attributes, const std::string& name) {
  const auto found = attributes.find(name);
  const T* value = found == attributes.end() ? nullptr : std::get_if<T>(&found->second);
  return value == nullptr ? T() : *value;
}

}  // namespace devgate::drivers
