// Finds the least policy that passes some traces.
#pragma once

#include <map>
#include <set>

#include "policy/review/amend.h"
#include "policy/review/draft.h"
#include "tools/devgate/policy/traces.h"

namespace devgate::cli {

// A protection that stands in the way of some requests.
struct BlockingRule {
  std::string reason;
  std::string example;
  bool is_lifted = false;
};

class Learner {
 public:
  // `accepted` are the rules that the learner may override.
  Learner(policy::Sources sources, std::span<const TraceFile> traces,
          std::set<std::string> accepted)
      : sources_(std::move(sources)), traces_(traces), accepted_(std::move(accepted)) {}

  Result<> learn();

  const review::Draft& draft() const { return draft_; }
  // The key is a profile and a rule.
  const std::map<std::pair<std::string, std::string>, BlockingRule>& blocking_rules() const {
    return blocking_rules_;
  }
  const std::vector<std::string>& profiles() const { return profiles_; }
  uint64_t requests() const { return requests_; }
  uint64_t allowed() const { return allowed_; }
  bool is_partial() const { return is_partial_; }

 private:
  Result<std::unique_ptr<const policy::Catalog>> compile_with(const review::Draft& draft) const;
  Result<> visit_all(const policy::Catalog& catalog, const VisitRequest& visit) const;
  Result<uint64_t> count_allowed(const review::Draft& draft) const;

  Result<> read_profiles();
  Result<bool> widen();
  policy::Limit fitted(const review::QuotaShortfall& shortfall, const policy::Policy& base,
                       const ipc::SandboxRecord& sandbox) const;
  Result<> fit_quotas();
  Result<> narrow();
  Result<> drop_guard_permissions();

  policy::Sources sources_;
  std::span<const TraceFile> traces_;
  std::set<std::string> accepted_;
  std::vector<std::string> profiles_;
  std::set<std::string> granted_together_;  // the profiles of which a trace has several devices
  review::Draft draft_;
  std::map<std::pair<std::string, std::string>, BlockingRule> blocking_rules_;
  uint64_t requests_ = 0;
  uint64_t allowed_ = 0;
  // If either of these is set, the needs of quotas and guards are not known.
  bool is_partial_ = false;  // a trace begins late, or is cut short
  bool has_gaps_ = false;    // a request cannot be judged
};

}  // namespace devgate::cli
