// The parts of a sandbox's policies that a reload can change: which requests are allowed, their
// field rules, rates and quotas. A request is judged by one revision from start to end.
#pragma once

#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "policy/policy.h"
#include "proxy/gate/pace.h"

namespace devgate {

// One device's.
struct Terms {
  std::shared_ptr<const Policy> policy;      // of which the rest is empty
  std::vector<std::shared_ptr<Pace>> paces;  // as Policy::rates
};

Policy changeable_part(const Policy& policy);
// The same of two policies for one profile: it allows only what both do.
Policy stricter_of(const Policy& one, const Policy& other);

// All that is in force after a reload, for showing. It points into both.
Policy revised(const Policy& first, const Policy& wanted, bool within_first);

class Revision {
 public:
  explicit Revision(std::string digest) : digest_(std::move(digest)) {}
  Revision(const Revision&) = delete;
  Revision& operator=(const Revision&) = delete;
  Revision(Revision&&) = delete;
  Revision& operator=(Revision&&) = delete;
  ~Revision() = default;

  // For each device in turn. It copies the texts of `wanted`. `first` is the policy that the device
  // was granted under: the filters were made from that, so what it shut out stays out.
  void add(Policy wanted, const Policy& first, const Terms* previous);

  const std::string& digest() const { return digest_; }
  const Terms& of(size_t device) const { return terms_[device]; }

 private:
  void keep(Rule& rule);

  std::string digest_;
  std::set<std::string> texts_;  // its rules' ids and reasons
  std::vector<Terms> terms_;
};

}  // namespace devgate
