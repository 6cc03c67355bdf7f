// Every known profile, each with the policy that results from the defaults and an operator's files.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "policy/base/document.h"
#include "policy/rules/policy.h"

namespace devgate::policy {

struct Sources {
  std::vector<Source> profiles;
  std::vector<Source> policies;  // each overrides the ones before it
};

class Catalog {
 public:
  // An error in any file fails the whole load, and names its position. If the files have loaded
  // once already, `only` can name the profiles to compile.
  static Result<std::unique_ptr<const Catalog>> load(const Sources& sources,
                                                     std::span<const std::string> only = {});
  // Like `load`, but leaves out of `policies` each shipped table of a driver branch that no
  // operator's file affects. Such tables are large, so `find` compiles one when it is first asked
  // for it.
  static Result<std::unique_ptr<const Catalog>> load_lazily(const Sources& sources);

  std::span<const Policy> policies() const { return policies_; }
  const Policy* find(std::string_view profile) const;

  // The parsed policy files that the policies were compiled from.
  std::span<const Value> layers() const { return layers_; }

  struct ProfileFile {
    std::string name;
    Value root;
    bool shipped = false;
  };

 private:
  struct Table {
    Source source;
    std::optional<Policy> policy;
  };

  static Result<std::unique_ptr<const Catalog>> load(const Sources& sources,
                                                     std::span<const std::string> only,
                                                     bool lazily);
  Result<Policy> compile(const ProfileFile& file) const;

  std::vector<ProfileFile> files_;
  std::vector<Value> layers_;  // owns the text of the rules' ids and reasons
  std::vector<Policy> policies_;

  mutable std::mutex mutex_;
  mutable std::list<Value> descriptions_;
  mutable std::map<std::string, Table, std::less<>> tables_;
};

}  // namespace devgate::policy
