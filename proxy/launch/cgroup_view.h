// The sandbox's /sys/fs/cgroup: its own cgroup, with the limits that it inherits and no neighbour.
//
// The kernel's directory for a cgroup lists the cgroups below it, and omits the limits of those
// above. So a copy of each inherited limit is mounted on its file. If the directory has no such
// file, or may list other cgroups, a tmpfs of copies covers all of it. It is still mounted beneath
// that, since runtimes look for it in /proc/self/mountinfo.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "proxy/os/fd.h"

namespace devgate::launch {

class CgroupView {
 public:
  // Call this as the sandbox's user, in its cgroups, and before it has a cgroup namespace. A
  // hierarchy that this user cannot read is left out.
  static CgroupView of_this_process();

  // Call this in the sandbox's root.
  SysResult<> attach() const;

 private:
  using Mounts = std::map<std::string, os::UniqueFd>;

  void add_hierarchy(const std::string& controllers, const std::string& cgroup);

  bool covered_ = false;
  // Each is by its path in the sandbox.
  Mounts hierarchies_;
  Mounts counters_;
  std::map<std::string, std::string> inherited_limits_;
  std::map<std::string, std::string> copies_;
  std::map<std::string, std::string> links_;
};

}  // namespace devgate::launch
