// The reloadable parts of a sandbox's policies. A request is checked against one revision from
// start to end.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "policy/rules/reload.h"
#include "proxy/worker/gate/rate_limiter.h"

namespace devgate::gate {

// The reloadable part of one device's policy, with its rate limiters.
struct ActivePolicy {
  std::shared_ptr<const policy::Policy> policy;        // only the reloadable fields are set
  std::vector<std::shared_ptr<RateLimiter>> limiters;  // one for each of Policy::rates
};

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
  // unreachable stays unreachable. Devices with the same `first` share their quotas, which grow
  // with each of them, so add them all before any request.
  void add(policy::Policy wanted, const policy::Policy& first, const ActivePolicy* previous);

  const std::string& digest() const { return digest_; }
  const ActivePolicy& of(size_t device) const { return active_[device]; }

 private:
  void keep(Rule& rule);

  std::string digest_;
  std::set<std::string> texts_;  // its rules' ids and reasons
  std::vector<ActivePolicy> active_;
  std::map<const policy::Policy*, std::vector<policy::Quota*>> shared_quotas_;  // by `first`
};

}  // namespace devgate::gate
