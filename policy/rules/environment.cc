#include "policy/rules/environment.h"

#include <set>

#include "policy/rules/policy.h"

namespace devgate::policy {

Environment environment_for(std::span<const Policy* const> granted) {
  std::map<const Policy*, size_t> counts;
  for (const Policy* policy : granted) ++counts[policy];

  std::map<std::string, std::set<std::string>> offers;
  for (const auto& [policy, count] : counts) {
    Environment own;
    for (const size_t key : {count, kAnyCount}) {
      const auto table = policy->environments.find(key);
      if (table != policy->environments.end())
        own.insert(table->second.begin(), table->second.end());
    }
    for (const auto& [name, value] : own) offers[name].insert(value);
  }

  Environment agreed;
  for (const auto& [name, values] : offers) {
    if (values.size() == 1) agreed[name] = *values.begin();
  }
  return agreed;
}

}  // namespace devgate::policy
