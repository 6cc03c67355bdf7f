// What can be tried on the devices of one profile, and of those that extend it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "drivers/selftest/fixture.h"
#include "drivers/selftest/memory.h"

namespace devgate::selftest {

struct Case {
  std::string name;
  CaseResult (*run)(Fixture&) = nullptr;
};

// A call that the shipped policy's tables refuse. It must be harmless even if the gate is faulty.
struct RefusedCall {
  std::string name;
  std::vector<std::string> words;  // as for `devgate policy explain`
};

struct Suite {
  std::string profile;
  Outcome<> (*open)(Fixture&) = nullptr;
  std::vector<Case> cases;
  std::vector<RefusedCall> refused_calls;
  FoundMemory (*memory)(Fixture&) = nullptr;  // for the marker
  bool has_plain_regions = false;             // in which an operator can name a place for it
  // How many ioctls have reached the driver, where the device is a model that counts them.
  std::optional<uint64_t> (*ioctls_seen)(Fixture&) = nullptr;
};

// That of the profile itself, or of the nearest one that it extends.
Result<Suite> suite_for(const policy::Profile& profile);

}  // namespace devgate::selftest
