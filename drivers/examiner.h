// Matches one entry of sysfs to a profile, and judges whether it is safe to grant.
#pragma once

#include "drivers/discovery.h"
#include "drivers/sysfs.h"

namespace devgate {

bool is_known_version(const Profile& profile, const std::string& version);
// It also passes by the operator's opt-in, and if the profile is tied to no version.
Result<> check_version(const Policy& policy, const std::string& version);
// `base` itself, unless its driver has a profile for each branch. The error says how to make one.
Result<const Policy*> policy_of_branch(const Catalog& catalog, const Policy& base,
                                       const std::string& version);

class Examiner {
 public:
  Examiner(const Catalog& catalog, const std::filesystem::path& root)
      : catalog_(catalog), sysfs_(root) {}

  const Sysfs& sysfs() const { return sysfs_; }

  // The device that the function is, or is part of.
  Listing examine_function(const std::string& address) const;

  // Empty if no profile describes the node by its class.
  std::optional<Listing> examine_node(const ClassDevice& entry) const;

 private:
  struct Claim {
    const Policy* policy = nullptr;
    std::string number;  // for {n}
  };

  std::optional<std::string> number_if_driven(const Profile& profile,
                                              const PciFunction& function) const;
  std::optional<Claim> find_claim(const PciFunction& function) const;
  tl::unexpected<Error> unclaimed(const PciFunction& function, Device& device) const;

  Result<std::vector<std::string>> group_mates(const PciFunction& function,
                                               const Policy& policy) const;
  std::vector<std::string> slot_mates(const PciFunction& function, const Profile& profile) const;
  Result<std::vector<PciFunction>> whole_device(const PciFunction& first,
                                                const Policy& policy) const;

  Result<> describe_function(const std::string& address, Device& device) const;
  Result<> add_nodes(const Claim& claim, const PciFunction* function, Device& device) const;
  std::string module_version(const PciFunction& function) const;

  const Catalog& catalog_;
  Sysfs sysfs_;
};

}  // namespace devgate
