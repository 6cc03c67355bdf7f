#include "proxy/launch/root.h"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "policy/base/text.h"
#include "proxy/ipc/container_paths.h"
#include "proxy/os/mounts.h"
#include "proxy/os/paths.h"
#include "proxy/release.h"

namespace devgate::launch {
namespace {

namespace fs = std::filesystem;

constexpr std::array kSystemDirs{"/bin",    "/etc", "/lib",  "/lib32", "/lib64",
                                 "/libx32", "/opt", "/sbin", "/usr"};
constexpr const char* kPreload = "/run/libdevgate-preload.so";
constexpr const char* kLsmod = "/run/devgate-bin/lsmod";

// The host's directory at such a path would cover the sandbox's own, or lead to other sandboxes.
bool is_sandboxes_own(const fs::path& dir) {
  const auto holds = [&](const char* own) { return os::is_within(dir, own); };
  return dir == "/tmp" || dir == "/run" || dir == "/dev/shm" ||
         std::ranges::any_of(std::array{"/proc", "/sys", ipc::kContainerRunDir}, holds) ||
         (holds("/dev") && !holds("/dev/shm"));
}

Result<> attach(const os::UniqueFd& mount, const std::string& place) {
  return explain(os::attach_mount(mount.get(), place), "showing " + place + " in the sandbox");
}

Result<> attach_new(const char* type, os::MountOptions options, const std::string& place,
                    uint64_t attributes = os::kNoDevicesOrSetuid) {
  return attach(TRY(explain(os::make_mount(type, options, attributes), place)), place);
}

// Does nothing if the path exists already.
Result<> add_link(const fs::path& path, const std::string& target) {
  if (std::error_code ignored; fs::exists(fs::symlink_status(path, ignored))) return {};
  return explain(
      os::make_dirs(path.parent_path(), 0755).and_then([&] { return os::make_link(path, target); }),
      "showing " + path.native() + " in the sandbox");
}

void append(policy::Environment& variables, const std::string& name, const std::string& item) {
  std::string& list = variables[name];
  list += (list.empty() ? "" : ":") + item;
}

}  // namespace

bool adds_working_dir(const LaunchOptions& options) {
  const fs::path dir = options.working_dir;
  return !dir.empty() && dir != "/" && !is_shown(dir, options) && !is_sandboxes_own(dir);
}

bool is_shown(const fs::path& real, const LaunchOptions& options) {
  const auto holds = [&](const fs::path& dir) { return os::is_within(real, dir); };
  // The sandbox's own directories cover these, even if it is given the host's root.
  const bool is_covered = std::ranges::any_of(std::array{"/tmp", "/run", "/dev"}, holds);
  return std::ranges::any_of(kSystemDirs, holds) ||
         std::ranges::any_of(options.paths, [&](const GivenPath& given) {
           return holds(given.real) && (given.real != "/" || !is_covered);
         });
}

Result<> Root::add_clone(const std::string& source, const std::string& place, uint64_t attributes) {
  std::error_code ignored;
  own_.emplace_back(
      place,
      TRY(explain(os::clone_mounts(fs::weakly_canonical(source, ignored), attributes), source)));
  return {};
}

// The file system is new, so no other sandbox sees its files. Its pages are the host's.
Result<> Root::add_huge_pages(const std::string& place, uint64_t page_size) {
  const std::string size = std::to_string(page_size);
  auto mount = page_size == 0
                   ? os::make_mount("hugetlbfs", {{"mode", "1777"}})
                   : os::make_mount("hugetlbfs", {{"mode", "1777"}, {"pagesize", size.c_str()}});
  // The root of a user namespace may not make one, and a kernel may have none.
  if (!mount && (mount.error() == Errno{EPERM} || mount.error() == Errno{ENODEV})) return {};
  own_.emplace_back(place, TRY(explain(std::move(mount), "mounting a hugetlbfs at " + place)));
  return {};
}

Result<Root> Root::of(const ipc::SandboxDir& dir) {
  Root root;
  root.from_policy_ = TRY(ipc::read_record(dir)).environment;
  const fs::path view = dir.view();
  TRY(root.add_clone(view / "run", ipc::kContainerRunDir, os::kReadOnlyMount));
  TRY(root.add_clone(view / "dev", "/dev", os::kReadOnlyMount));
  for (const std::string node : ipc::kHarmlessNodes)
    TRY(root.add_clone("/dev/" + node, "/dev/" + node, MOUNT_ATTR_NOSUID));
  for (const auto& [place, size] : ipc::huge_page_mounts(dir))
    TRY(root.add_huge_pages(place, size));
  TRY(root.add_clone(view / "sys", "/sys", os::kReadOnlyMount));

  const auto add_if_there = [&](const std::string& source, const std::string& place) {
    return os::status_at(AT_FDCWD, source) ? root.add_clone(source, place, os::kReadOnlyMount)
                                           : Result<>();
  };
  std::istringstream lines(
      TRY(explain(os::read_file(AT_FDCWD, dir.live_dirs()), dir.live_dirs().native())));
  for (std::string path; std::getline(lines, path);) TRY(add_if_there(path, path));
  for (const std::string part : {"/proc/devices", "/proc/driver"})
    TRY(add_if_there(view.native() + "/run" + part, part));

  // The library is copied, since the user may not be allowed to read it or run code from its mount.
  const std::string library = TRY(os::find_program("libdevgate-preload.so"));
  root.files_[kPreload] = {TRY(explain(os::read_file(AT_FDCWD, library), library)), 0555};
  if (os::status_at(AT_FDCWD, dir.modules()))
    root.files_[kLsmod] = {std::string(ipc::kLsmodScript), 0555};
  return root;
}

Result<> Root::add_account(const std::string& name, uid_t id) {
  for (const auto& [file, line] :
       {std::pair{"passwd", fmt::format("{0}:x:{1}:{1}::/tmp:/bin/sh\n", name, id)},
        std::pair{"group", fmt::format("{}:x:{}:\n", name, id)}}) {
    const std::string path = std::string("/etc/") + file;
    const auto known = os::read_file(AT_FDCWD, path);
    if (known == fail(ENOENT)) continue;
    files_["/run/.accounts" + path] = {line + TRY(explain(known, path)), 0444, path};
  }
  return {};
}

Result<> Root::clone_given(const LaunchOptions& options, bool only_plain) {
  for (const GivenPath& path : options.paths) {
    // Root follows no link, since a tenant may have planted it in a directory that it had before.
    if (given_.contains(path.real) || (only_plain && path.named != path.real)) continue;
    const bool writable = std::ranges::any_of(options.paths, [&](const GivenPath& other) {
      return other.writable && other.real == path.real;
    });
    given_[path.real] = TRY(
        explain(os::clone_mounts(path.real, writable ? os::kNoDevicesOrSetuid : os::kReadOnlyMount),
                path.named));
  }
  const fs::path dir = options.working_dir;
  if (working_dir_ || dir.empty()) return {};
  if (const auto status = os::status_at(AT_FDCWD, dir)) working_dir_ = os::id_of(*status);
  if (!adds_working_dir(options)) return {};
  if (auto tree = os::clone_mounts(dir, os::kReadOnlyMount)) given_[dir] = std::move(*tree);
  return {};
}

Result<> Root::clone_plain_paths(const LaunchOptions& options) {
  return clone_given(options, true);
}

Result<> Root::clone_the_rest(const LaunchOptions& options) {
  TRY(clone_given(options, false));
  cgroups_ = CgroupView::of_this_process();
  // A working directory that the user cannot enter must not hide the given paths below it.
  const auto working = given_.find(options.working_dir);
  if (working != given_.end() && !is_shown(working->first, options) &&
      ::faccessat(working->second.get(), "", X_OK, AT_EMPTY_PATH) != 0) {
    given_.erase(working);
  }
  if (given_.contains("/")) return {};
  for (const char* dir : kSystemDirs) {
    if (auto target = os::read_link(AT_FDCWD, dir)) {
      links_[dir] = std::move(*target);
    } else if (target != fail(ENOENT)) {
      system_[dir] = TRY(explain(os::clone_mounts(dir, os::kReadOnlyMount), dir));
    }
  }
  return {};
}

Result<> Root::attach_own(os::UniqueFd proc, bool preload) {
  for (const auto& [dir, tree] : system_) TRY(attach(tree, dir));
  for (const auto& [path, target] : links_) TRY(add_link(path, target));
  TRY(attach(proc, "/proc"));
  TRY(attach_new("tmpfs", {{"mode", "1777"}}, "/tmp"));
  TRY(attach_new("tmpfs", {{"mode", "0755"}}, "/run"));
  for (const auto& [place, tree] : own_) TRY(attach(tree, place));
  TRY(explain(cgroups_.attach(), "showing /sys/fs/cgroup in the sandbox"));
  TRY(attach_new("tmpfs", {{"mode", "1777"}}, "/dev/shm"));
  TRY(attach_new("devpts", {{"mode", "0620"}, {"ptmxmode", "0666"}}, "/dev/pts",
                 MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC));
  // The host's configuration is hidden, since it names the other tenants.
  for (const char* settings : {"/etc/devgate", kSettingsDir}) {
    if (os::status_at(AT_FDCWD, settings))
      TRY(attach_new("tmpfs", {{"mode", "0755"}}, settings, os::kReadOnlyMount));
  }
  if (!preload) files_.erase(kPreload);
  for (const auto& [path, file] : files_) {
    TRY(explain(os::make_dirs(fs::path(path).parent_path(), 0755), path));
    TRY(explain(os::write_file(path, file.content, O_CREAT), path));
    TRY(explain(sys(::chmod(path.c_str(), file.mode)), path));
    if (!file.covers.empty())
      TRY(attach(TRY(explain(os::clone_mounts(path, os::kReadOnlyMount), path)), file.covers));
  }
  return {};
}

Result<> Root::attach_given(const LaunchOptions& options) {
  for (const auto& [path, tree] : given_) {
    if (path != "/") TRY(attach(tree, path));
  }
  for (const GivenPath& path : options.paths) {
    if (path.named != path.real) TRY(add_link(path.named, path.real));
  }
  return {};
}

void Root::enter_working_dir(const std::string& dir) const {
  const auto status = os::status_at(AT_FDCWD, dir);
  const bool is_same = status && working_dir_ == os::id_of(*status);
  if (dir == "/" || (is_same && ::chdir(dir.c_str()) == 0)) return;
  std::string why = fmt::format("uid {} may not enter {}", ::getuid(), dir);
  if (is_sandboxes_own(dir)) why = fmt::format("a sandbox does not get the host's {}", dir);
  if (dir.empty()) why = "the working directory has been removed";
  std::ignore =
      os::write_all(STDERR_FILENO, "devgate: the command runs in /, as " + printable(why) + "\n");
}

Result<> Root::enter(const LaunchOptions& options) {
  // The kernel allows a new procfs only while another is mounted, so this precedes pivot_root.
  os::UniqueFd proc =
      TRY(explain(os::make_mount("proc", {}, os::kNoDevicesOrSetuid | MOUNT_ATTR_NOEXEC),
                  "mounting the sandbox's /proc"));
  // User namespaces expose much of the kernel, so they are forbidden. The limit is opened through
  // our own procfs, since a mapped user can mount anything at /proc.
  TRY(explain(
      os::open_at(proc.get(), "sys/user/max_user_namespaces", O_WRONLY)
          .and_then([](const os::UniqueFd& limit) { return os::write_all(limit.get(), "0"); }),
      "forbidding user namespaces"));
  const os::UniqueFd empty =
      TRY(explain(os::make_mount("tmpfs", {{"mode", "0755"}}), "mounting tmpfs"));
  TRY(explain(os::enter_root((given_.contains("/") ? given_.at("/") : empty).get()), "pivot_root"));
  TRY(attach_own(std::move(proc), options.preload));
  TRY(attach_given(options));
  // If the root were writable, a file written beside a given path would be lost with the sandbox.
  if (!given_.contains("/")) TRY(explain(os::make_read_only(empty.get()), "making / read-only"));
  enter_working_dir(options.working_dir);
  return {};
}

policy::Environment Root::environment(const LaunchOptions& options) const {
  policy::Environment variables = options.environment;
  variables.insert(from_policy_.begin(), from_policy_.end());
  variables["DEVGATE_GATE_SOCKET"] = std::string(ipc::kContainerRunDir) + "/gate.sock";
  variables["SYSTEMD_DEVICE_VERIFY_SYSFS"] = "0";  // else libudev ignores our /sys
  std::error_code ignored;
  variables["PWD"] = fs::current_path(ignored);
  if (options.preload) append(variables, "LD_PRELOAD", kPreload);
  if (files_.contains(kLsmod)) {
    const std::string path = std::exchange(variables["PATH"], fs::path(kLsmod).parent_path());
    append(variables, "PATH", path.empty() ? "/bin:/usr/bin" : path);
  }
  return variables;
}

}  // namespace devgate::launch
