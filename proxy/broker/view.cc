#include "proxy/broker/view.h"

#include <fmt/core.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "proxy/os/acl.h"
#include "proxy/os/files.h"

namespace devgate::broker {
namespace {

namespace fs = std::filesystem;

SysResult<> make_visible_dir(const fs::path& path) { return os::make_dirs(path, 0755); }

SysResult<> make_skeleton(const fs::path& view) {
  for (const char* dir :
       {"dev/shm", "dev/pts", "run", "sys/bus/pci/devices", "sys/bus/pci/slots"}) {
    TRY(make_visible_dir(view / dir));
  }
  for (const char* node : ipc::kHarmlessNodes)
    TRY(os::write_file(view / "dev" / node, "", O_CREAT));
  for (const auto& [name, target] :
       {std::pair{"fd", "/proc/self/fd"}, std::pair{"stdin", "/proc/self/fd/0"},
        std::pair{"stdout", "/proc/self/fd/1"}, std::pair{"stderr", "/proc/self/fd/2"},
        std::pair{"ptmx", "pts/ptmx"}}) {
    TRY(os::make_link(view / "dev" / name, target));
  }
  return {};
}

// The sandbox sees the node on a nodev mount, so it cannot open it.
SysResult<os::FileId> make_placeholder_node(const fs::path& view, const drivers::DeviceNode& node,
                                            bool real_number) {
  const fs::path path = view / fs::path(node.path).relative_path();
  TRY(make_visible_dir(path.parent_path()));
  const dev_t number = real_number ? makedev(node.major_number, node.minor_number) : 0;
  TRY(os::make_node(path, (node.block ? S_IFBLK : S_IFCHR) | 0666, number));
  return os::id_of(TRY(os::status_at(AT_FDCWD, path)));
}

SysResult<> make_entry(const ipc::SandboxDir& dir, const drivers::SysfsEntry& entry) {
  const fs::path shown = ("/sys" / fs::path(entry.path)).relative_path();
  const fs::path path =
      (entry.path.starts_with("/proc/") ? dir.proc().parent_path() : dir.view()) / shown;
  if (entry.type == drivers::SysfsEntry::Type::kLiveDir) return make_visible_dir(path);
  TRY(make_visible_dir(path.parent_path()));
  if (entry.type == drivers::SysfsEntry::Type::kFile)
    return os::write_file(path, entry.content, O_CREAT);
  const auto made = os::make_link(
      path, fs::path(entry.content).lexically_relative(fs::path(entry.path).parent_path()));
  return made || made.error() == Errno{EEXIST} ? SysResult<>() : made;  // devices may share a node
}

SysResult<> add_mode(const fs::path& path, mode_t mode) {
  TRY(sys(::chmod(path.c_str(), (TRY(os::status_at(AT_FDCWD, path)).st_mode & ALLPERMS) | mode)));
  return {};
}

}  // namespace

Result<std::vector<ipc::PlaceholderNode>> build_view(const ipc::SandboxDir& dir,
                                                     const ipc::SandboxRecord& sandbox,
                                                     bool open_to_peer) {
  TRY(explain(os::make_dirs(dir.view(), open_to_peer ? 0755 : 0700), dir.view().native()));
  TRY(explain(make_skeleton(dir.view()), dir.view().native()));
  if (!sandbox.container.empty()) {
    TRY(explain(sys(::link(dir.filter().c_str(), dir.container_filter().c_str())),
                dir.container_filter().native()));
  }
  // Without root, only 0:0 can be made. A peer reaches the view with no nodev mount in between.
  const bool real_numbers = ::geteuid() == 0 && !open_to_peer;
  std::vector<ipc::PlaceholderNode> placeholders;
  std::vector<drivers::SysfsEntry> sysfs;
  sysfs.reserve(ipc::kHarmlessSysfs.size());
  for (const char* path : ipc::kHarmlessSysfs)
    sysfs.push_back({drivers::SysfsEntry::Type::kLiveDir, path, ""});
  for (const drivers::Device& device : sandbox.devices) {
    sysfs.insert(sysfs.end(), device.sysfs.begin(), device.sysfs.end());
    for (const drivers::DeviceNode& node : device.nodes) {
      if (std::ranges::count(placeholders, node.path, &ipc::PlaceholderNode::path) > 0) continue;
      const os::FileId id = TRY(explain(make_placeholder_node(dir.view(), node, real_numbers),
                                        "making a placeholder node for " + node.path));
      placeholders.push_back({id, node.path});
    }
  }
  std::string live;
  for (const drivers::SysfsEntry& entry : sysfs) {
    TRY(explain(make_entry(dir, entry), "showing " + ("/sys" / fs::path(entry.path)).native()));
    if (entry.type == drivers::SysfsEntry::Type::kLiveDir) live += "/sys/" + entry.path + "\n";
  }
  TRY(explain(os::write_file(dir.live_dirs(), live, O_CREAT), dir.live_dirs().native()));
  return placeholders;
}

Result<> show_policies(const ipc::SandboxDir& dir, std::string_view as_text,
                       std::string_view as_json) {
  for (const bool json : {false, true}) {
    const std::string path = dir.policy_report(json);
    // The draft is outside the view, so that the sandbox never sees a half-written file.
    const std::string draft = dir.path / "report.new";
    TRY(explain(os::write_file(draft, json ? as_json : as_text, O_CREAT), draft));
    TRY(explain(sys(::rename(draft.c_str(), path.c_str())), path));
  }
  return {};
}

Result<> allow_traversal(const ipc::SandboxDir& dir, uid_t peer_uid) {
  const fs::path state = dir.path.parent_path().parent_path();
  TRY(explain(add_mode(state, S_IXGRP | S_IXOTH), state.native()));
  TRY(explain(add_mode(dir.counters(), S_IRGRP | S_IROTH), dir.counters().native()));
  TRY(explain(sys(::chmod(dir.policy_history().c_str(), S_IRUSR | S_IWUSR)),
              dir.policy_history().native()));
  // This needs an ACL, since an owner could make the directory writable, and a group is shared.
  return explain(os::add_to_acl(dir.path, ACL_USER, peer_uid, ACL_EXECUTE),
                 "setting an access control list on " + dir.path.native());
}

SysResult<> show_modules(const ipc::SandboxDir& dir, const std::set<std::string>& modules) {
  if (modules.empty()) return {};
  std::string table = "Module                  Size  Used by\n";
  for (const std::string& name : modules) {
    table += fmt::format("{:<19} {:>8}  0\n", name, 0);
    TRY(make_entry(dir,
                   {drivers::SysfsEntry::Type::kFile, "module/" + name + "/initstate", "live\n"}));
  }
  return os::write_file(dir.modules(), table, O_CREAT);
}

}  // namespace devgate::broker
