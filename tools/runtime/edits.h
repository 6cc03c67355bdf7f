// Turns an engine's spec into a guarded container's.
#pragma once

#include "proxy/ipc/sandbox_dir.h"
#include "tools/runtime/invocation.h"
#include "tools/runtime/spec.h"

namespace devgate::runtime {

// What a sandbox gives its container. The paths are the host's.
struct Grant {
  ipc::SandboxDir dir;
  Words nodes;
  Words live_dirs;
  policy::Environment environment;
  std::string enter;
  std::string preload;
  std::string lsmod;                              // empty unless it has modules to list
  std::map<std::string, std::string> host_files;  // by their names beside devgate-enter
  bool replaces_proc_driver = false;
};

inline constexpr const char* kCgroupDir = "/sys/fs/cgroup";

// Gives each variable as NAME=VALUE.
Words variables_of(const Grant& grant);

void guard_process(Json& process, const Grant& grant);

// A spec for the bundle `guarded`, whose hooks run `program`.
Result<Json> guarded_spec(const Bundle& bundle, const Grant& grant, const std::string& program,
                          const std::filesystem::path& guarded);

}  // namespace devgate::runtime
