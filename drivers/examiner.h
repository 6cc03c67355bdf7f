// Matches one entry of sysfs to a profile, and decides whether the device is safe to grant.
#pragma once

#include "drivers/discovery.h"
#include "drivers/sysfs.h"

namespace devgate {

bool is_known_version(const Profile& profile, const std::string& version);
// Passes if the version is known, if the operator has accepted it, or if the profile lists none.
Result<> check_version(const Policy& policy, const std::string& version);
// Returns the policy for the driver branch of `version`, or `base` if the driver has no branch
// profiles. The error says how to make a missing profile.
Result<const Policy*> policy_of_branch(const Catalog& catalog, const Policy& base,
                                       const std::string& version);

class Examiner {
 public:
  Examiner(const Catalog& catalog, const std::filesystem::path& root)
      : catalog_(catalog), sysfs_(root) {}

  const Sysfs& sysfs() const { return sysfs_; }

  // Describes the whole device that the PCI function belongs to.
  Listing examine_function(const std::string& address) const;

  // Returns nothing if no profile matches the node's class.
  std::optional<Listing> examine_node(const ClassDevice& entry) const;

 private:
  struct Claim {
    const Policy* policy = nullptr;
    std::string number;  // replaces {n} in node paths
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
