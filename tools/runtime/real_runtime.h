// The runtime that devgate-runtime wraps: runc or crun.
#pragma once

#include "tools/runtime/settings.h"

namespace devgate::runtime {

struct ContainerState {
  std::string bundle;
  bool stopped = false;
  pid_t pid = 0;
};

class RealRuntime {
 public:
  static Result<RealRuntime> find(const Settings& settings);

  // Executes the runtime in this process, so that it has the engine's descriptors, signals and
  // parent. Returns only on failure.
  Error become(Words words) const;

  // Guarding works only if the container's calls go to this kernel, under the spec's seccomp
  // profile and cgroup.
  Result<> check_can_be_guarded() const;

  Result<ContainerState> state_of(const std::string& container, const Options& global) const;
  Result<std::vector<ContainerState>> containers(const Options& global) const;

 private:
  explicit RealRuntime(std::string path) : path_(std::move(path)) {}

  Result<std::string> output_of(const Words& words) const;

  std::string path_;
};

}  // namespace devgate::runtime
