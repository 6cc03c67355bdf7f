// What a broker keeps and shows of a sandbox's policies. No verdict depends on it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "policy/rules/canonical_policy.h"
#include "policy/rules/catalog.h"

namespace devgate::compiler {

struct PolicySummary {
  policy::CanonicalPolicy in_force;
  std::string digest;
  std::string text;  // for the sandbox to read
  std::string json;
  std::vector<std::string> applied;  // by a reload
  std::vector<std::string> unreachable;
};

// `profiles` has an entry for each device, and `catalog` must contain them all.
PolicySummary summarize_start(const policy::Catalog& catalog,
                              std::span<const std::string> profiles);

struct ReloadedSandbox {
  std::string id;
  std::vector<std::string> profiles;  // one for each device
  policy::CanonicalPolicy in_force;   // before this reload
  bool within_first = false;          // as in RevisionSpec
};

// `first` is what the sandbox started with. Both catalogs hold just its profiles, which are equal.
PolicySummary summarize_reload(const policy::Catalog& first, const policy::Catalog& wanted,
                               const ReloadedSandbox& sandbox);

}  // namespace devgate::compiler
