#include "proxy/broker/folder.h"

#include <fmt/core.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "proxy/os/cast.h"

namespace devgate {
namespace {

namespace fs = std::filesystem;

SysResult<> make_visible_folder(const fs::path& path) { return make_folders(path, 0755); }

// bubblewrap makes a devpts only as part of a whole /dev, which goes in .tty.
SysResult<> make_skeleton(const fs::path& view) {
  for (const char* folder :
       {"dev/shm", "dev/.tty", "run", "sys/bus/pci/devices", "sys/bus/pci/slots"}) {
    TRY(make_visible_folder(view / folder));
  }
  for (const char* node : kHarmlessNodes) TRY(write_file(view / "dev" / node, "", O_CREAT));
  for (const auto& [name, target] :
       {std::pair{"fd", "/proc/self/fd"}, std::pair{"stdin", "/proc/self/fd/0"},
        std::pair{"stdout", "/proc/self/fd/1"}, std::pair{"stderr", "/proc/self/fd/2"},
        std::pair{"pts", ".tty/pts"}, std::pair{"ptmx", ".tty/pts/ptmx"}}) {
    TRY(make_link(view / "dev" / name, target));
  }
  return {};
}

// It is shown on a nodev mount, so it cannot be opened. Without root, only 0:0 can be made.
SysResult<FileId> make_stand_in(const fs::path& view, const DeviceNode& node) {
  const fs::path path = view / fs::path(node.path).relative_path();
  TRY(make_visible_folder(path.parent_path()));
  const dev_t number = ::geteuid() == 0 ? makedev(node.major_number, node.minor_number) : 0;
  TRY(make_node(path, (node.block ? S_IFBLK : S_IFCHR) | 0666, number));
  return id_of(TRY(status_at(AT_FDCWD, path)));
}

SysResult<> make_sysfs_entry(const fs::path& sys, const SysfsEntry& entry) {
  const fs::path path = sys / entry.path;
  if (entry.type == SysfsEntry::Type::kLiveFolder) return make_visible_folder(path);
  TRY(make_visible_folder(path.parent_path()));
  if (entry.type == SysfsEntry::Type::kFile) return write_file(path, entry.content, O_CREAT);
  const auto made = make_link(
      path, fs::path(entry.content).lexically_relative(fs::path(entry.path).parent_path()));
  return made || made.error() == Errno{EEXIST} ? SysResult<>() : made;  // devices may share a node
}

}  // namespace

Result<std::vector<StandInNode>> build_view(const SandboxFolder& folder,
                                            std::span<const Device> devices) {
  TRY(explain(make_skeleton(folder.view()), folder.view().native()));
  std::vector<StandInNode> stand_ins;
  std::vector<SysfsEntry> sysfs;
  sysfs.reserve(kHarmlessSysfs.size());
  for (const char* path : kHarmlessSysfs)
    sysfs.push_back({SysfsEntry::Type::kLiveFolder, path, ""});
  for (const Device& device : devices) {
    sysfs.insert(sysfs.end(), device.sysfs.begin(), device.sysfs.end());
    for (const DeviceNode& node : device.nodes) {
      if (std::ranges::count(stand_ins, node.path, &StandInNode::path) > 0) continue;
      const FileId id =
          TRY(explain(make_stand_in(folder.view(), node), "making a stand-in for " + node.path));
      stand_ins.push_back({id, node.path});
    }
  }
  std::string live;
  for (const SysfsEntry& entry : sysfs) {
    TRY(explain(make_sysfs_entry(folder.view() / "sys", entry), "showing /sys/" + entry.path));
    if (entry.type == SysfsEntry::Type::kLiveFolder) live += "/sys/" + entry.path + "\n";
  }
  TRY(explain(write_file(folder.live_folders(), live, O_CREAT), folder.live_folders().native()));
  return stand_ins;
}

SysResult<> show_modules(const SandboxFolder& folder, const std::set<std::string>& modules) {
  if (modules.empty()) return {};
  std::string table = "Module                  Size  Used by\n";
  for (const std::string& name : modules) {
    table += fmt::format("{:<19} {:>8}  0\n", name, 0);
    TRY(make_sysfs_entry(folder.view() / "sys",
                         {SysfsEntry::Type::kFile, "module/" + name + "/initstate", "live\n"}));
  }
  return write_file(folder.modules(), table, O_CREAT);
}

// Read, not mapped: the worker writes this file.
Counters read_counters(int file) {
  Counters counters;
  std::ignore = read_at(file, 0, bytes_of(counters));
  return counters;
}

}  // namespace devgate
