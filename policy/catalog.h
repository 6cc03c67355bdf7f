// Every known profile, each with the policy that results from the defaults and an operator's files.
#pragma once

#include <list>
#include <memory>
#include <mutex>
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
  // The same, but a shipped table of a driver's branch that no operator's file bears on is left out
  // of `policies`, and compiled when `find` is first asked for it. Such tables are large.
  static Result<std::unique_ptr<const Catalog>> load_lazily(const Sources& sources);

  std::span<const Policy> policies() const { return policies_; }
  const Policy* find(std::string_view profile) const;

  // What they were compiled from.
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
  std::vector<Value> layers_;  // the rules' ids and reasons live here
  std::vector<Policy> policies_;

  mutable std::mutex mutex_;
  mutable std::list<Value> descriptions_;
  mutable std::map<std::string, Table, std::less<>> tables_;
};

}  // namespace devgate
