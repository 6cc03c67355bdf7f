// The files that a launched sandbox sees. Each is cloned from the host while the launcher has the
// rights for that, and all are put together once the sandbox has its own root.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <vector>

#include "proxy/ipc/sandbox_dir.h"
#include "proxy/launch/cgroup_view.h"
#include "proxy/launch/options.h"

namespace devgate::launch {

// Whether the path lies in one of the system's directories, or in one of the given paths.
bool is_shown(const std::filesystem::path& real, const LaunchOptions& options);
// Whether the sandbox gets the working directory besides those.
bool adds_working_dir(const LaunchOptions& options);

class Root {
 public:
  // Clones the view that the broker has made for the sandbox, and the host's harmless nodes.
  static Result<Root> of(const ipc::SandboxDir& dir);

  // Gives `id`, which the host does not know, a name in the sandbox's /etc/passwd and /etc/group.
  Result<> add_account(const std::string& name, uid_t id);

  // Clones the working directory, and the given paths that were named with no symbolic link. This
  // runs as root, so that the modes of the parent directories do not matter.
  Result<> clone_plain_paths(const LaunchOptions& options);

  // Clones the other given paths, the system's directories and the cgroups. This runs as the user.
  Result<> clone_the_rest(const LaunchOptions& options);

  // Changes to the new root and the working directory. The sandbox's first process calls this.
  Result<> enter(const LaunchOptions& options);

  // The options' variables, with those that the policy and the sandbox's files call for.
  policy::Environment environment(const LaunchOptions& options) const;

 private:
  struct File {
    std::string content;
    mode_t mode = 0444;
    std::string covers;  // a path that it is mounted on too
  };

  Result<> add_clone(const std::string& source, const std::string& place, uint64_t attributes);
  Result<> add_huge_pages(const std::string& place, uint64_t page_size);
  Result<> clone_given(const LaunchOptions& options, bool only_plain);
  Result<> attach_own(os::UniqueFd proc, bool preload);
  Result<> attach_given(const LaunchOptions& options);
  void enter_working_dir(const std::string& dir) const;

  std::vector<std::pair<std::string, os::UniqueFd>> own_;  // in the order that they are attached
  std::map<std::filesystem::path, os::UniqueFd> system_;
  std::map<std::filesystem::path, os::UniqueFd> given_;
  CgroupView cgroups_;
  std::map<std::string, std::string> links_;
  std::map<std::string, File> files_;
  std::optional<os::FileId> working_dir_;
  policy::Environment from_policy_;
};

}  // namespace devgate::launch
