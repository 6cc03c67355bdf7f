// What containerd's CRI and kubelet say of a container. A pod cannot forge any of it.
#pragma once

#include "tools/runtime/real_runtime.h"
#include "tools/runtime/spec.h"

namespace devgate::runtime {

struct Pod {
  std::string name_space;
  std::string container;  // NAMESPACE/POD/CONTAINER
};

bool is_in_pod(const Json& spec);
Result<Pod> pod_of(const Json& spec);

// `kubectl debug --target` would put an unguarded process beside the guarded ones.
Result<> check_joins_no_guarded_container(const Json& spec, const RealRuntime& real,
                                          const Options& global);

// Whether an entry of linux.devices stands for an allocation.
bool is_allocation(const Json& device);
Words allocated_devices(const Json& spec);

}  // namespace devgate::runtime
