// What is done to a device between two sandboxes, as its profile declares it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "policy/profile/ioctl.h"

namespace devgate::policy {

// A step opens a node, makes an ioctl on the newest file of that ioctl's descriptor kind, or runs a
// family's routine.
struct HandOverStep {
  std::string name;
  std::optional<size_t> node;  // index into Profile::nodes
  size_t ioctl = 0;            // index into Profile::ioctls, if there is no node
  std::vector<std::pair<Field, uint64_t>> values;
  int in_use = 0;     // the errno by which the driver says that another file is still open
  int tolerated = 0;  // an errno that counts as success
  std::string routine;
  std::vector<size_t> routine_ioctls;  // the only ioctls that the routine may make
};

struct HandOver {
  // What becomes of the data that a tenant leaves on the device.
  enum class Memory : uint8_t { kUnproven, kCleared, kNone };

  std::vector<HandOverStep> steps;
  Memory memory = Memory::kUnproven;
  bool linked = false;  // a host's devices of this profile may be able to reach each other
  bool shared_with_host = false;  // the driver keeps the host's own programs apart from a sandbox
};

}  // namespace devgate::policy
