// Compiles parsed TOML into a profile. Each reader refuses what it does not understand.
#pragma once

#include <string>
#include <vector>

#include "policy/base/document.h"
#include "policy/profile/profile.h"

namespace devgate::policy {

class Structs;

// `root` must already include the entries that it inherits.
Result<Profile> read_profile(const Value& root, std::vector<std::string> lineage);
Result<Ioctl> read_ioctl(const Value& table, Structs& structs);
Result<Ioctl> read_case(const Value& table, const Ioctl& request, const Field& select,
                        Structs& structs);
Result<uint32_t> read_status(const Value& value);
Result<HandOver> read_hand_over(const Value& table, const Profile& profile);
Result<Access> read_access(const Value& value);
Result<std::vector<std::string>> read_pci_ids(const Value& list);

}  // namespace devgate::policy
