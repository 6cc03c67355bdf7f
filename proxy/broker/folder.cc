#include "proxy/broker/folder.h"

#include <fmt/core.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "proxy/broker/stored_record.h"
#include "proxy/os/acl.h"
#include "proxy/os/cast.h"
#include "proxy/os/socket.h"

namespace devgate {
namespace {

namespace fs = std::filesystem;

SysResult<> make_visible_folder(const fs::path& path) { return make_folders(path, 0755); }

SysResult<> make_skeleton(const fs::path& view) {
  for (const char* folder :
       {"dev/shm", "dev/pts", "run", "sys/bus/pci/devices", "sys/bus/pci/slots"}) {
    TRY(make_visible_folder(view / folder));
  }
  for (const char* node : kHarmlessNodes) TRY(write_file(view / "dev" / node, "", O_CREAT));
  for (const auto& [name, target] :
       {std::pair{"fd", "/proc/self/fd"}, std::pair{"stdin", "/proc/self/fd/0"},
        std::pair{"stdout", "/proc/self/fd/1"}, std::pair{"stderr", "/proc/self/fd/2"},
        std::pair{"ptmx", "pts/ptmx"}}) {
    TRY(make_link(view / "dev" / name, target));
  }
  return {};
}

// The sandbox sees the node on a nodev mount, so it cannot open it.
SysResult<FileId> make_stand_in(const fs::path& view, const DeviceNode& node, bool real_number) {
  const fs::path path = view / fs::path(node.path).relative_path();
  TRY(make_visible_folder(path.parent_path()));
  const dev_t number = real_number ? makedev(node.major_number, node.minor_number) : 0;
  TRY(make_node(path, (node.block ? S_IFBLK : S_IFCHR) | 0666, number));
  return id_of(TRY(status_at(AT_FDCWD, path)));
}

SysResult<> make_entry(const SandboxFolder& folder, const SysfsEntry& entry) {
  const fs::path shown = ("/sys" / fs::path(entry.path)).relative_path();
  const fs::path path =
      (entry.path.starts_with("/proc/") ? folder.proc().parent_path() : folder.view()) / shown;
  if (entry.type == SysfsEntry::Type::kLiveFolder) return make_visible_folder(path);
  TRY(make_visible_folder(path.parent_path()));
  if (entry.type == SysfsEntry::Type::kFile) return write_file(path, entry.content, O_CREAT);
  const auto made = make_link(
      path, fs::path(entry.content).lexically_relative(fs::path(entry.path).parent_path()));
  return made || made.error() == Errno{EEXIST} ? SysResult<>() : made;  // devices may share a node
}

SysResult<> add_mode(const fs::path& path, mode_t mode) {
  TRY(sys(::chmod(path.c_str(), (TRY(status_at(AT_FDCWD, path)).st_mode & ALLPERMS) | mode)));
  return {};
}

}  // namespace

Result<std::vector<StandInNode>> build_view(const SandboxFolder& folder,
                                            const SandboxRecord& sandbox, bool open_to_caller) {
  TRY(explain(make_folders(folder.view(), open_to_caller ? 0755 : 0700), folder.view().native()));
  TRY(explain(make_skeleton(folder.view()), folder.view().native()));
  if (!sandbox.container.empty()) {
    TRY(explain(sys(::link(folder.filter().c_str(), folder.container_filter().c_str())),
                folder.container_filter().native()));
  }
  // Without root, only 0:0 can be made. A peer reaches the view with no nodev mount in between.
  const bool real_numbers = ::geteuid() == 0 && !open_to_caller;
  std::vector<StandInNode> stand_ins;
  std::vector<SysfsEntry> sysfs;
  sysfs.reserve(kHarmlessSysfs.size());
  for (const char* path : kHarmlessSysfs)
    sysfs.push_back({SysfsEntry::Type::kLiveFolder, path, ""});
  for (const Device& device : sandbox.devices) {
    sysfs.insert(sysfs.end(), device.sysfs.begin(), device.sysfs.end());
    for (const DeviceNode& node : device.nodes) {
      if (std::ranges::count(stand_ins, node.path, &StandInNode::path) > 0) continue;
      const FileId id = TRY(explain(make_stand_in(folder.view(), node, real_numbers),
                                    "making a placeholder node for " + node.path));
      stand_ins.push_back({id, node.path});
    }
  }
  std::string live;
  for (const SysfsEntry& entry : sysfs) {
    TRY(explain(make_entry(folder, entry), "showing " + ("/sys" / fs::path(entry.path)).native()));
    if (entry.type == SysfsEntry::Type::kLiveFolder) live += "/sys/" + entry.path + "\n";
  }
  TRY(explain(write_file(folder.live_folders(), live, O_CREAT), folder.live_folders().native()));
  return stand_ins;
}

Result<> show_policies(const SandboxFolder& folder, std::string_view as_text,
                       std::string_view as_json) {
  for (const bool json : {false, true}) {
    const std::string path = folder.portrait(json);
    // The draft is outside the view, so that the sandbox never sees a half-written file.
    const std::string draft = folder.path / "portrait.new";
    TRY(explain(write_file(draft, json ? as_json : as_text, O_CREAT), draft));
    TRY(explain(sys(::rename(draft.c_str(), path.c_str())), path));
  }
  return {};
}

Result<> let_in(const SandboxFolder& folder, uid_t caller) {
  const fs::path state = folder.path.parent_path().parent_path();
  TRY(explain(add_mode(state, S_IXGRP | S_IXOTH), state.native()));
  TRY(explain(add_mode(folder.counters(), S_IRGRP | S_IROTH), folder.counters().native()));
  TRY(explain(sys(::chmod(folder.policy_history().c_str(), S_IRUSR | S_IWUSR)),
              folder.policy_history().native()));
  // This needs an ACL, since an owner could make the directory writable, and a group is shared.
  return explain(add_to_acl(folder.path, ACL_USER, caller, ACL_EXECUTE),
                 "setting an access control list on " + folder.path.native());
}

Result<UniqueFd> connect_to_escort(const SandboxFolder& folder) {
  auto escort = connect_to(folder.control_socket(), SOCK_SEQPACKET);
  if (!escort && escort.error() == Errno{EACCES}) {
    escort = connect_to(folder.caller_socket(), SOCK_SEQPACKET);
  }
  return explain(std::move(escort), "connecting to the sandbox's supervisor");
}

SysResult<> show_modules(const SandboxFolder& folder, const std::set<std::string>& modules) {
  if (modules.empty()) return {};
  std::string table = "Module                  Size  Used by\n";
  for (const std::string& name : modules) {
    table += fmt::format("{:<19} {:>8}  0\n", name, 0);
    TRY(make_entry(folder, {SysfsEntry::Type::kFile, "module/" + name + "/initstate", "live\n"}));
  }
  return write_file(folder.modules(), table, O_CREAT);
}

Result<SandboxRecord> read_record(const SandboxFolder& folder) {
  auto stored = load_record(folder);
  if (!stored && !status_at(AT_FDCWD, folder.alive_lock()))
    return fail("its lease has ended, or " + folder.path.native() + " is out of reach");
  return TRY(std::move(stored)).record;
}

// The file is read and not mapped, since the untrusted worker writes it.
Counters read_counters(int file) {
  Counters counters;
  std::ignore = read_at(file, 0, bytes_of(counters));
  return counters;
}

}  // namespace devgate
