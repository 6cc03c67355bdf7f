// Matches one entry of sysfs to a profile, and decides whether the device is safe to grant.
#pragma once

#include "drivers/discovery/discovery.h"
#include "drivers/sysfs/sysfs.h"

namespace devgate::drivers {

bool is_known_version(const policy::Profile& profile, const std::string& version);
// Passes if the version is known, if the operator has accepted it, or if the profile lists none.
Result<> check_version(const policy::Policy& policy, const std::string& version);
// Returns the policy for the driver branch of `version`, or `base` if the driver has no branch
// profiles. The error says how to make a missing profile.
Result<const policy::Policy*> policy_of_branch(const policy::Catalog& catalog,
                                               const policy::Policy& base,
                                               const std::string& version);

class DeviceMatcher {
 public:
  DeviceMatcher(const policy::Catalog& catalog, const std::filesystem::path& root)
      : catalog_(catalog), sysfs_(root) {}

  const Sysfs& sysfs() const { return sysfs_; }

  // Describes the whole device that the PCI function belongs to.
  Listing match_function(const std::string& address) const;

  // Returns nothing if no profile matches the node's class.
  std::optional<Listing> match_node(const ClassDevice& entry) const;

 private:
  struct Claim {
    const policy::Policy* policy = nullptr;
    std::string number;  // replaces {n} in node paths
  };

  std::optional<std::string> number_if_driven(const policy::Profile& profile,
                                              const PciFunction& function) const;
  std::optional<Claim> find_claim(const PciFunction& function) const;
  tl::unexpected<Error> unclaimed(const PciFunction& function, Device& device) const;

  Result<std::vector<std::string>> group_siblings(const PciFunction& function,
                                                  const policy::Policy& policy) const;
  std::vector<std::string> slot_siblings(const PciFunction& function,
                                         const policy::Profile& profile) const;
  Result<std::vector<PciFunction>> whole_device(const PciFunction& first,
                                                const policy::Policy& policy) const;

  Result<> describe_function(const std::string& address, Device& device) const;
  Result<> add_nodes(const Claim& claim, const PciFunction* function, Device& device) const;
  std::string module_version(const PciFunction& function) const;

  const policy::Catalog& catalog_;
  Sysfs sysfs_;
};

}  // namespace devgate::drivers
