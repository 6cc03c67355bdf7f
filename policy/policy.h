// What a tenant may do with one profile's devices, compiled to tables.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "policy/field_check.h"
#include "policy/profile.h"
#include "policy/rule.h"
#include "policy/windows.h"

namespace devgate {

// For a whole sandbox, over all its devices of one profile. What is not stated is zero.
struct Quota {
  uint64_t pinned_bytes = 0;
  uint64_t mappings = 0;
  uint64_t descriptors = 0;
};

struct IoctlRules {
  std::optional<Rule> allowed_by;
  std::optional<Rule> denied_by;
  std::vector<FieldCheck> checks;  // in the order of their fields

  bool reachable() const { return allowed_by && !denied_by; }
};

struct Policy {
  Profile profile;
  std::vector<IoctlRules> ioctls;    // as Profile::ioctls
  std::vector<WindowTable> windows;  // as Profile::descriptors
  Quota quota;

  // Whether the request may be made at all. Gives the rule that allows it.
  Checked<Rule> decide_request(const Ioctl& ioctl) const;

  // `argument` is the gate's own copy, of at least Ioctl::size bytes.
  Checked<> decide_argument(const Ioctl& ioctl, std::span<const std::byte> argument) const;
};

}  // namespace devgate
