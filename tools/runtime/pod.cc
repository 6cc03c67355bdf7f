#include "tools/runtime/pod.h"

#include "tools/common/allocation.h"
#include "tools/runtime/guarded_bundle.h"

namespace devgate::runtime {
namespace {

// containerd sets these last, over any that it copies from the pod.
std::string cri_says(const Json& spec, const std::string& key) {
  return text_of(spec, "annotations", ("io.kubernetes.cri." + key).c_str());
}

// A pod can choose the path of a block volume, so the type matters.
std::optional<std::string> allocation_in(const Json& device) {
  if (text_of(device, "type") != "c") return std::nullopt;
  return common::device_allocated_at(text_of(device, "path"));
}

}  // namespace

// The second annotation is CRI-O's.
bool is_in_pod(const Json& spec) {
  return !cri_says(spec, "container-type").empty() ||
         !text_of(spec, "annotations", "io.kubernetes.pod.uid").empty();
}

Result<Pod> pod_of(const Json& spec) {
  const std::string name_space = cri_says(spec, "sandbox-namespace");
  // CRI-O and podman always set this, and would copy containerd's keys from a pod or an image.
  if (name_space.empty() || member(spec, "annotations").contains("io.container.manager")) {
    return fail(
        "kubelet allocated it a device, but the pod's namespace is unknown; devgate needs "
        "containerd's CRI for that");
  }
  return Pod{name_space, name_space + "/" + cri_says(spec, "sandbox-name") + "/" +
                             cri_says(spec, "container-name")};
}

Result<> check_joins_no_guarded_container(const Json& spec, const RealRuntime& real,
                                          const Options& global) {
  for (const Json& entry : member(spec, "linux", "namespaces")) {
    const std::string path = text_of(entry, "path");
    if (text_of(entry, "type") != "pid" || path.empty()) continue;
    const os::FileId joined = os::id_of(TRY(explain(os::status_at(AT_FDCWD, path), path)));
    for (const ContainerState& other : TRY(real.containers(global))) {
      const auto theirs = os::status_at(AT_FDCWD, "/proc/" + std::to_string(other.pid) + "/ns/pid");
      if (is_guarded_bundle(other.bundle) && theirs && os::id_of(*theirs) == joined)
        return fail("it joins the pid namespace of a container that has a device");
    }
  }
  return {};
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
