// What containerd's CRI and kubelet say of a container, and no pod can.
#pragma once

#include "tools/runtime/invocation.h"
#include "tools/runtime/spec.h"

namespace devgate::runtime {

struct Pod {
  std::string name_space;
  std::string container;  // NAMESPACE/POD/CONTAINER
};

bool is_in_pod(const Json& spec);
Result<Pod> pod_of(const Json& spec);

// Whether an entry of linux.devices stands for an allocation.
bool is_allocation(const Json& device);
Words allocated_devices(const Json& spec);

}  // namespace devgate::runtime
