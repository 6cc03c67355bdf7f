// Every known profile, each with the policy that results from the defaults and an operator's files.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "policy/document.h"
#include "policy/policy.h"

namespace devgate {

struct Sources {
  std::vector<Source> profiles;
  std::vector<Source> policies;  // each states its differences from those before it
};

class Catalog {
 public:
  // Any fault in any file fails the whole, with its place. For files that have passed that once,
  // `only` can name the profiles that are wanted.
  static Result<std::unique_ptr<const Catalog>> load(const Sources& sources,
                                                     std::span<const std::string> only = {});

  std::span<const Policy> policies() const { return policies_; }
  const Policy* find(std::string_view profile) const;

  // What they were compiled from. A description is a profile with all that it inherits.
  std::span<const Value> layers() const { return layers_; }
  std::span<const Value> descriptions() const { return descriptions_; }  // as `policies`

 private:
  std::vector<Value> layers_;  // the rules' ids and reasons live here
  std::vector<Value> descriptions_;
  std::vector<Policy> policies_;
};

}  // namespace devgate
