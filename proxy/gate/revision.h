// The parts of a sandbox's policies that a reload can change: which requests are allowed, their
// field rules, rates and quotas. A request is checked against one revision from start to end.
#pragma once

#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "policy/policy.h"
#include "proxy/gate/pace.h"

namespace devgate {

// The reloadable part of one device's policy, with its rate limiters.
struct Terms {
  std::shared_ptr<const Policy> policy;      // only the reloadable fields are set
  std::vector<std::shared_ptr<Pace>> paces;  // one for each of Policy::rates
};

Policy changeable_part(const Policy& policy);
// Combines the reloadable parts of two policies for one profile, to allow only what both allow.
Policy stricter_of(const Policy& one, const Policy& other);

// The whole policy in force after a reload, for display. It points into `first` and `wanted`.
Policy revised(const Policy& first, const Policy& wanted, bool within_first);

class Revision {
 public:
  explicit Revision(std::string digest) : digest_(std::move(digest)) {}
  Revision(const Revision&) = delete;
  Revision& operator=(const Revision&) = delete;
  Revision(Revision&&) = delete;
  Revision& operator=(Revision&&) = delete;
  ~Revision() = default;

  // Adds the next device's policy, and copies the strings of `wanted`. `first` is the policy that
  // the device was granted under. The seccomp filters were built from it, so an ioctl that it made
  // unreachable stays unreachable.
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
