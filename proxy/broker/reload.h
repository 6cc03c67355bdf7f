// Brings running sandboxes as close as they can come to the policy that they would get now.
#pragma once

#include <string>
#include <vector>

#include "proxy/broker/broker.h"

namespace devgate::broker {

// admin.proto describes the fields of these two structs.
struct SandboxChange {
  std::string id;
  std::string tenant;
  std::vector<std::string> applied;
  std::vector<std::string> unreachable;
  std::string problem;

  bool empty() const { return applied.empty() && unreachable.empty() && problem.empty(); }
};

struct ReloadResult {
  std::string policy_digest;
  std::vector<SandboxChange> sandboxes;
};

SandboxChange revise(const SandboxState& sandbox, const Broker& broker, bool dry_run);

}  // namespace devgate::broker
