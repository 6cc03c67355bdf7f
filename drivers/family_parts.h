// Takes one member from every family's descriptor. This happens at compile time, so no descriptor
// reaches an object file, and a program links only the members that it calls.
#pragma once

#include "drivers/family_list.h"

namespace devgate::drivers {

template <auto kMember>
consteval auto of_every_family() {
  constexpr auto kAll = all_families();
  std::array<decltype((std::declval<Family>().*kMember).value), kAll.size()> parts{};
  for (size_t index = 0; index < kAll.size(); ++index) parts[index] = (kAll[index].*kMember).value;
  return parts;
}

consteval size_t count_models() {
  size_t count = 0;
  for (const Family& family : all_families()) count += family.models.value.size();
  return count;
}

template <class T>
consteval auto of_every_model(T (*select)(const ModelEntry&)) {
  std::array<T, count_models()> parts{};
  for (size_t index = 0; const Family& family : all_families()) {
    for (const ModelEntry& model : family.models.value) parts[index++] = select(model);
  }
  return parts;
}

// Of the family that lists `name` among its `kNames`. Empty if none does, or it has no such part.
template <auto kMember, auto kNames>
auto part_by_name(std::string_view name) {
  static constexpr auto kLists = of_every_family<kNames>();
  static constexpr auto kParts = of_every_family<kMember>();
  for (size_t index = 0; index < kLists.size(); ++index) {
    if (std::ranges::count(kLists[index], name) > 0) return kParts[index];
  }
  return typename decltype(kParts)::value_type();
}

template <auto kMember>
auto part_for(const policy::Profile& profile) {
  return part_by_name<kMember, &Family::guards>(profile.guard);
}

}  // namespace devgate::drivers
