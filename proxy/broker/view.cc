#include "proxy/broker/view.h"

#include <fmt/core.h>
#include <sys/sysmacros.h>

#include "policy/base/cast.h"
#include "proxy/os/acl.h"
#include "proxy/os/files.h"

namespace devgate::broker {
namespace {

namespace fs = std::filesystem;

using Type = drivers::View::Type;

// Adds what every sandbox has, whatever its devices.
void add_skeleton(drivers::View& view) {
  for (const char* dir : {"/dev/shm", "/dev/pts", "/proc/driver", "bus/pci/devices",
                          "bus/pci/slots", "class", "fs/cgroup", "module"})
    view.add_dir(dir);
  for (const char* node : ipc::kHarmlessNodes) view.add_file("/dev" / fs::path(node), "");
  for (const char* dir : ipc::kHarmlessSysfs) view.add_live_dir(dir);
  // Only root can mount a hugetlbfs on these.
  if (::geteuid() != 0 || !os::status_at(AT_FDCWD, "/sys/kernel/mm/hugepages")) return;
  view.add_dir(ipc::kHugePagesDir);
  for (const std::string& name :
       os::list_dir(AT_FDCWD, "/dev").value_or(std::vector<std::string>())) {
    if (name.starts_with("hugepages") && ipc::huge_page_size_at("/dev/" + name))
      view.add_dir("/dev/" + name);
  }
}

SysResult<> make_standard_links(const fs::path& dev) {
  for (const auto& [name, target] :
       {std::pair{"fd", "/proc/self/fd"}, std::pair{"stdin", "/proc/self/fd/0"},
        std::pair{"stdout", "/proc/self/fd/1"}, std::pair{"stderr", "/proc/self/fd/2"},
        std::pair{"ptmx", "pts/ptmx"}}) {
    TRY(os::make_link(dev / name, target));
  }
  return {};
}

// Like the kernel's, a link ends in its target's name, which programs take from it.
fs::path link_text(const fs::path& link, const fs::path& target) {
  return (target.parent_path().lexically_relative(link.parent_path()) / target.filename())
      .lexically_normal();
}

// A container's root can open any file, and would read zeros from one that is withheld. Nobody can
// open a socket. A BAR stays a file, since programs ask for its size.
SysResult<> make_file(const fs::path& path, const drivers::View::Entry& entry, bool for_container) {
  if (for_container && (entry.mode & 0444) == 0 &&
      !path.filename().native().starts_with("resource"))
    return os::make_node(path, S_IFSOCK | entry.mode, 0);
  const os::UniqueFd file = TRY(os::open_file(path, O_WRONLY | O_CREAT | O_EXCL, 0600));
  TRY(os::write_all(file.get(), entry.content));
  if (entry.size != 0) TRY(sys(::ftruncate(file.get(), as_signed(entry.size))));
  return os::set_mode(file.get(), entry.mode);
}

// The sandbox sees a node on a nodev mount, so it cannot open it.
SysResult<> make_entry(const ipc::SandboxDir& dir, const std::string& shown,
                       const drivers::View::Entry& entry, bool real_numbers, bool for_container) {
  const std::string path =
      (shown.starts_with("/proc") ? dir.proc().parent_path() : dir.view()).native() + shown;
  const drivers::DeviceNode& node = entry.node;
  switch (entry.type) {
    case Type::kFile:
      return make_file(path, entry, for_container);
    case Type::kLink:
      return os::make_link(path, link_text(shown, entry.content));
    case Type::kNode:
      return os::make_node(path, (node.block ? S_IFBLK : S_IFCHR) | entry.mode,
                           real_numbers ? makedev(node.major_number, node.minor_number) : 0);
    default:
      TRY(sys(::mkdir(path.c_str(), 0755)));
      TRY(sys(::chmod(path.c_str(), 0755)));
      return {};
  }
}

SysResult<> add_mode(const fs::path& path, mode_t mode) {
  TRY(sys(::chmod(path.c_str(), (TRY(os::status_at(AT_FDCWD, path)).st_mode & ALLPERMS) | mode)));
  return {};
}

}  // namespace

Result<std::vector<ipc::PlaceholderNode>> build_view(const ipc::SandboxDir& dir,
                                                     const ipc::SandboxRecord& sandbox,
                                                     drivers::View view, bool open_to_peer) {
  TRY(explain(os::make_dirs(dir.view(), open_to_peer ? 0755 : 0700), dir.view().native()));
  TRY(explain(os::make_dirs(dir.view() / "run", 0755), dir.view().native()));
  if (!sandbox.container.empty()) {
    TRY(explain(sys(::link(dir.filter().c_str(), dir.container_filter().c_str())),
                dir.container_filter().native()));
  }
  // Without root, only 0:0 can be made. A peer reaches the view with no nodev mount in between.
  const bool real_numbers = ::geteuid() == 0 && !open_to_peer;
  add_skeleton(view);
  std::set<std::string> granted;
  for (const drivers::Device& device : sandbox.devices) {
    for (const drivers::DeviceNode& node : device.nodes) granted.insert(node.path);
  }
  std::vector<ipc::PlaceholderNode> placeholders;
  std::string live;
  for (auto& [path, entry] : view.entries()) {
    if (granted.contains(path)) {
      if (entry.type != Type::kNode) return fail(path + ": every sandbox has this, with no gate");
      entry.mode = 0666;
    }
    TRY(explain(make_entry(dir, path, entry, real_numbers, !sandbox.container.empty()),
                "showing " + path));
    if (entry.type == Type::kLiveDir) live += path + "\n";
    if (!granted.contains(path)) continue;
    const std::string made = dir.view().native() + path;
    placeholders.push_back({os::id_of(TRY(explain(os::status_at(AT_FDCWD, made), made))), path});
  }
  TRY(explain(make_standard_links(dir.view() / "dev"), dir.view().native()));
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
    const fs::path state = dir.view() / "sys/module" / name / "initstate";
    if (os::status_at(AT_FDCWD, state)) continue;
    TRY(os::make_dirs(state.parent_path(), 0755));
    TRY(os::write_file(state, "live\n", O_CREAT));
  }
  return os::write_file(dir.modules(), table, O_CREAT);
}

}  // namespace devgate::broker
