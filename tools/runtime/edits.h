// Turns an engine's spec into a guarded container's.
#pragma once

#include "proxy/ipc/container_paths.h"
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
  bool has_lsmod = false;
  std::map<std::string, std::string> host_files;  // by their names beside devgate-enter
  bool replaces_proc_driver = false;
  std::filesystem::path shown_enter = ipc::kContainerEnter;  // this one is the container's path

  // The directory of programs. It has lsmod, and a mount point for each of `programs`.
  std::filesystem::path program_dir() const { return dir.view() / "bin"; }
  std::map<std::string, std::string> programs() const;
};

inline constexpr const char* kCgroupDir = "/sys/fs/cgroup";

// Gives each variable as NAME=VALUE.
Words variables_of(const Grant& grant);

// Whether the runtime is told to set no_new_privs before it runs devgate-enter.
bool needs_no_new_privileges(const Json& process);

void guard_process(Json& process, const Grant& grant);

// A spec for the bundle `guarded`, whose hooks run `program`.
Result<Json> guarded_spec(const Bundle& bundle, const Grant& grant, const std::string& program,
                          const std::filesystem::path& guarded);

}  // namespace devgate::runtime
