#include <ranges>

#include "drivers/family_parts.h"
#include "drivers/selftest/suite.h"

namespace devgate::selftest {

Result<Suite> suite_for(const policy::Profile& profile) {
  static constexpr auto kParts = drivers::of_every_family<&drivers::Family::self_tests>();
  for (const std::string& name : std::views::reverse(profile.lineage)) {
    for (const auto part : kParts) {
      for (Suite& suite : part == nullptr ? std::vector<Suite>() : part()) {
        if (suite.profile == name) return std::move(suite);
      }
    }
  }
  return fail("there are no cases for the profile " + profile.name);
}

}  // namespace devgate::selftest
