#include "tools/runtime/pod.h"

#include "tools/kubelet/allocation.h"

namespace devgate::runtime {
namespace {

// containerd sets these last, over any that it copies from the pod.
std::string cri_says(const Json& spec, const std::string& key) {
  return text_of(spec, "annotations", ("io.kubernetes.cri." + key).c_str());
}

// A pod can choose the path of a block volume, so the type matters.
std::optional<std::string> allocation_in(const Json& device) {
  if (text_of(device, "type") != "c") return std::nullopt;
  return kubelet::device_allocated_at(text_of(device, "path"));
}

}  // namespace

bool is_in_pod(const Json& spec) { return !cri_says(spec, "container-type").empty(); }

Result<Pod> pod_of(const Json& spec) {
  const std::string name_space = cri_says(spec, "sandbox-namespace");
  if (!is_in_pod(spec) || name_space.empty()) {
    return fail("kubelet allocated it a device, but only containerd's CRI tells its namespace");
  }
  return Pod{name_space, name_space + "/" + cri_says(spec, "sandbox-name") + "/" +
                             cri_says(spec, "container-name")};
}

bool is_allocation(const Json& device) { return allocation_in(device).has_value(); }

Words allocated_devices(const Json& spec) {
  Words devices;
  for (const Json& device : member(spec, "linux", "devices")) {
    if (auto name = allocation_in(device)) devices.push_back(std::move(*name));
  }
  std::ranges::sort(devices);  // kubelet keeps no order
  return devices;
}

}  // namespace devgate::runtime
