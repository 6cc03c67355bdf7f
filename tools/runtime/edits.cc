#include "tools/runtime/edits.h"

#include "proxy/os/paths.h"
#include "tools/runtime/dev_mounts.h"
#include "tools/runtime/hook_args.h"
#include "tools/runtime/mount_points.h"
#include "tools/runtime/pod.h"
#include "tools/runtime/request.h"
#include "tools/runtime/seccomp_profile.h"

namespace devgate::runtime {
namespace {

namespace fs = std::filesystem;

void set_variable(Words& variables, const std::string& assignment) {
  const std::string start = assignment.substr(0, assignment.find('=') + 1);
  std::erase_if(variables, [&](const std::string& old) { return old.starts_with(start); });
  variables.push_back(assignment);
}

// Puts a directory first in a search path such as PATH.
void put_first(const fs::path& dir, const std::string& name, std::string list, Words& variables) {
  for (const std::string& variable : variables) {
    if (variable.starts_with(name + "=")) list = variable.substr(name.size() + 1);
  }
  set_variable(variables, name + "=" + dir.native() + (list.empty() ? "" : ":") + list);
}

// The mount is nodev, so a placeholder node cannot be opened.
Json shown(const fs::path& source, const fs::path& destination) {
  return {{"destination", destination.native()},
          {"type", "bind"},
          {"source", source.native()},
          {"options", Words{"bind", "private", "ro", "nosuid", "nodev"}}};
}

// The directory is a mount too, so that the container cannot put another devgate-enter in its
// place.
void show_programs(const Grant& grant, const fs::path& place, Json& mounts) {
  mounts.push_back(shown(grant.program_dir(), place));
  for (const auto& [name, path] : grant.programs()) mounts.push_back(shown(path, place / name));
}

bool is_replaced(const fs::path& destination) {
  return os::is_within(destination, "/sys") || os::is_within(destination, ipc::kContainerDevDir) ||
         os::is_within(destination, fs::path(ipc::kContainerEnter).parent_path());
}

Json mounts_for(const Bundle& bundle, const Grant& grant) {
  Json mounts = Json::array();
  Json cgroups = Json::array();
  for (Json mount : member(bundle.spec, "mounts")) {
    if (is_bind(mount)) mount["source"] = (bundle.dir / text_of(mount, "source")).native();
    const fs::path destination = destination_of(mount);
    if (os::is_within(destination, kCgroupDir)) {
      cgroups.push_back(std::move(mount));
    } else if (!is_replaced(destination)) {
      mounts.push_back(std::move(mount));
    }
  }
  const fs::path view = grant.dir.view();
  for (const fs::path path : ungranted_device_paths(bundle.spec, grant.dir, grant.nodes))
    mounts.push_back(shown(view / path.relative_path(), path));
  for (const Json& mount : huge_page_mounts(bundle.spec, grant.dir)) mounts.push_back(mount);
  mounts.push_back(shown(view / "sys", "/sys"));
  for (const std::string& dir : grant.live_dirs) mounts.push_back(shown(dir, dir));
  mounts.insert(mounts.end(), cgroups.begin(), cgroups.end());
  for (const fs::path node : grant.nodes)
    mounts.push_back(shown(view / node.relative_path(), node));
  mounts.push_back(shown(view / "run", ipc::kContainerDevDir));
  show_programs(grant, fs::path(ipc::kContainerEnter).parent_path(), mounts);

  const std::string in_run = ipc::kContainerRunDir;
  if (const auto place = free_mount_point(in_run, bundle.root(), mounts))
    mounts.push_back(shown(view / "run", *place));
  if (const auto place = free_mount_point(in_run + ipc::kProgramDirSuffix, bundle.root(), mounts))
    show_programs(grant, *place, mounts);
  return mounts;
}

Json hook(const std::string& program, const Words& operands) {
  Words words{kProgram, kHookCommand};
  words.insert(words.end(), operands.begin(), operands.end());
  return {{"path", program}, {"args", words}, {"env", Words{kHookEnvironment}}};
}

}  // namespace

std::map<std::string, std::string> Grant::programs() const {
  std::map<std::string, std::string> all = host_files;
  all[fs::path(ipc::kContainerEnter).filename()] = enter;
  all[fs::path(ipc::kContainerPreload).filename()] = preload;
  return all;
}

Words variables_of(const Grant& grant) {
  Words variables;
  for (const auto& [name, value] : grant.environment) {
    variables.push_back(std::string(name).append("=").append(value));
  }
  const std::string programs = grant.shown_enter.parent_path();
  const std::string files = programs.substr(0, programs.rfind(ipc::kProgramDirSuffix));
  set_variable(variables, "DEVGATE_GATE_SOCKET=" + files + "/gate.sock");
  set_variable(variables, "SYSTEMD_DEVICE_VERIFY_SYSFS=0");  // else libudev ignores our /sys
  return variables;
}

// With noNewPrivileges, crun stacks its own AppArmor profile on the container's, whose rules for
// signals and sockets then no longer match. devgate-enter sets no_new_privs in any case, after the
// change of profile and before any of the image's code.
bool needs_no_new_privileges(const Json& process) {
  const std::string profile = text_of(process, "apparmorProfile");
  return profile.empty() || profile == "unconfined";
}

void guard_process(Json& process, const Grant& grant) {
  Words command = member_or(Words(), process, "args");
  command.insert(command.begin(), {grant.shown_enter.native(), "--"});
  Words variables = member_or(Words(), process, "env");
  for (const std::string& variable : variables_of(grant)) set_variable(variables, variable);
  const fs::path programs = grant.shown_enter.parent_path();
  if (grant.has_lsmod || !grant.host_files.empty())
    put_first(programs, "PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
              variables);
  if (!grant.host_files.empty()) put_first(programs / "lib", "LD_LIBRARY_PATH", "", variables);
  process["args"] = command;
  process["env"] = variables;
}

Result<Json> guarded_spec(const Bundle& bundle, const Grant& grant, const std::string& program,
                          const fs::path& guarded) {
  Json spec = bundle.spec;
  spec["root"]["path"] = bundle.root().native();
  spec["mounts"] = mounts_for(bundle, grant);
  spec["linux"]["seccomp"] = TRY(with_our_denials(member(bundle.spec, "linux", "seccomp")));
  guard_process(spec["process"], grant);
  if (needs_no_new_privileges(spec["process"])) spec["process"]["noNewPrivileges"] = true;

  if (!allocated_devices(spec).empty()) {
    std::erase_if(spec["linux"]["devices"].get_ref<Json::array_t&>(), &is_allocation);
  }

  // Engines mask /sys/dev/block to hide the host's disks, but the view has only granted ones.
  Words masked = member_or(Words(), spec, "linux", "maskedPaths");
  std::erase(masked, "/sys/dev/block");
  // No runtime mounts inside /proc, so the preload library leads programs to the view's copy.
  if (grant.replaces_proc_driver) masked.emplace_back("/proc/driver");
  spec["linux"]["maskedPaths"] = masked;

  // Our hook replaces the one that CDI added.
  Json hooks = Json::array({hook(program, {kAttach, grant.dir.path})});
  for (const Json& other : member(bundle.spec, "hooks", "createRuntime")) {
    if (hook_operands(other).empty()) hooks.push_back(other);
  }
  spec["hooks"]["createRuntime"] = std::move(hooks);
  spec["hooks"]["poststop"].push_back(hook(program, {kRelease, grant.dir.path, guarded}));
  return spec;
}

}  // namespace devgate::runtime
