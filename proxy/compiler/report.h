// What a broker keeps and shows of a sandbox's policies. No verdict depends on it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "policy/catalog.h"
#include "policy/outline.h"

namespace devgate {

struct PolicyReport {
  Outline in_force;
  std::string digest;
  std::string text;  // for the sandbox to read
  std::string json;
  std::vector<std::string> applied;  // by a reload
  std::vector<std::string> unreachable;
};

// `catalog` must contain each of `profiles`.
PolicyReport report_start(const Catalog& catalog, std::span<const std::string> profiles);

struct ReloadedSandbox {
  std::string id;
  std::vector<std::string> profiles;
  Outline in_force;           // before this reload
  bool within_first = false;  // as in RevisionSpec
};

// `first` is what the sandbox started with. Both catalogs hold just its profiles, which are equal.
PolicyReport report_reload(const Catalog& first, const Catalog& wanted,
                           const ReloadedSandbox& sandbox);

}  // namespace devgate
