#include "proxy/launch/root.h"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "policy/text.h"
#include "proxy/launch/container_paths.h"
#include "proxy/os/mounts.h"
#include "proxy/os/paths.h"
#include "proxy/release.h"

namespace devgate {
namespace {

namespace fs = std::filesystem;

constexpr std::array kSystemFolders{"/bin",    "/etc", "/lib",  "/lib32", "/lib64",
                                    "/libx32", "/opt", "/sbin", "/usr"};
constexpr const char* kPreload = "/run/libdevgate-preload.so";
constexpr const char* kLsmod = "/run/devgate-bin/lsmod";

// The host's directory at such a path would cover the sandbox's own, or lead to other sandboxes.
bool is_sandboxes_own(const fs::path& folder) {
  const auto holds = [&](const char* own) { return is_within(folder, own); };
  return folder == "/tmp" || folder == "/run" || folder == "/dev/shm" ||
         std::ranges::any_of(std::array{"/proc", "/sys", kContainerRunFolder}, holds) ||
         (holds("/dev") && !holds("/dev/shm"));
}

Result<> attach(const UniqueFd& mount, const std::string& place) {
  return explain(attach_mount(mount.get(), place), "showing " + place + " in the sandbox");
}

Result<> attach_new(const char* type, MountOptions options, const std::string& place,
                    uint64_t attributes = kNoDevicesOrSetuid) {
  return attach(TRY(explain(make_mount(type, options, attributes), place)), place);
}

// Does nothing if the path exists already.
Result<> add_link(const fs::path& path, const std::string& target) {
  if (std::error_code ignored; fs::exists(fs::symlink_status(path, ignored))) return {};
  return explain(
      make_folders(path.parent_path(), 0755).and_then([&] { return make_link(path, target); }),
      "showing " + path.native() + " in the sandbox");
}

void append(Environment& variables, const std::string& name, const std::string& item) {
  std::string& list = variables[name];
  list += (list.empty() ? "" : ":") + item;
}

}  // namespace

bool adds_working_folder(const LaunchOptions& options) {
  const fs::path folder = options.working_folder;
  return !folder.empty() && folder != "/" && !is_shown(folder, options) &&
         !is_sandboxes_own(folder);
}

bool is_shown(const fs::path& real, const LaunchOptions& options) {
  const auto holds = [&](const fs::path& folder) { return is_within(real, folder); };
  // The sandbox's own directories cover these, even if it is given the host's root.
  const bool is_covered = std::ranges::any_of(std::array{"/tmp", "/run", "/dev"}, holds);
  return std::ranges::any_of(kSystemFolders, holds) ||
         std::ranges::any_of(options.paths, [&](const GivenPath& given) {
           return holds(given.real) && (given.real != "/" || !is_covered);
         });
}

Result<> Root::add_clone(const std::string& source, const std::string& place, uint64_t attributes) {
  std::error_code ignored;
  own_.emplace_back(
      place, TRY(explain(clone_mounts(fs::weakly_canonical(source, ignored), attributes), source)));
  return {};
}

Result<Root> Root::of(const SandboxFolder& folder) {
  Root root;
  root.from_policy_ = TRY(read_record(folder)).environment;
  const fs::path view = folder.view();
  TRY(root.add_clone(view / "run", kContainerRunFolder, kReadOnlyMount));
  TRY(root.add_clone(view / "dev", "/dev", kReadOnlyMount));
  for (const std::string node : kHarmlessNodes)
    TRY(root.add_clone("/dev/" + node, "/dev/" + node, MOUNT_ATTR_NOSUID));
  TRY(root.add_clone(view / "sys", "/sys", kReadOnlyMount));

  const auto add_if_there = [&](const std::string& source, const std::string& place) {
    return status_at(AT_FDCWD, source) ? root.add_clone(source, place, kReadOnlyMount) : Result<>();
  };
  std::istringstream lines(
      TRY(explain(read_file(AT_FDCWD, folder.live_folders()), folder.live_folders().native())));
  for (std::string path; std::getline(lines, path);) TRY(add_if_there(path, path));
  for (const std::string part : {"/proc/devices", "/proc/driver"})
    TRY(add_if_there(view.native() + "/run" + part, part));

  // The library is copied, since the user may not be allowed to read it or run code from its mount.
  const std::string library = TRY(find_program("libdevgate-preload.so"));
  root.files_[kPreload] = {TRY(explain(read_file(AT_FDCWD, library), library)), 0555};
  if (status_at(AT_FDCWD, folder.modules()))
    root.files_[kLsmod] = {std::string(kLsmodScript), 0555};
  return root;
}

Result<> Root::add_account(const std::string& name, uid_t id) {
  for (const auto& [file, line] :
       {std::pair{"passwd", fmt::format("{0}:x:{1}:{1}::/tmp:/bin/sh\n", name, id)},
        std::pair{"group", fmt::format("{}:x:{}:\n", name, id)}}) {
    const std::string path = std::string("/etc/") + file;
    const auto known = read_file(AT_FDCWD, path);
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
    given_[path.real] = TRY(explain(
        clone_mounts(path.real, writable ? kNoDevicesOrSetuid : kReadOnlyMount), path.named));
  }
  const fs::path folder = options.working_folder;
  if (working_folder_ || folder.empty()) return {};
  if (const auto status = status_at(AT_FDCWD, folder)) working_folder_ = id_of(*status);
  if (!adds_working_folder(options)) return {};
  if (auto tree = clone_mounts(folder, kReadOnlyMount)) given_[folder] = std::move(*tree);
  return {};
}

Result<> Root::clone_plain_paths(const LaunchOptions& options) {
  return clone_given(options, true);
}

Result<> Root::clone_the_rest(const LaunchOptions& options) {
  TRY(clone_given(options, false));
  // A working directory that the user cannot enter must not hide the given paths below it.
  const auto working = given_.find(options.working_folder);
  if (working != given_.end() && !is_shown(working->first, options) &&
      ::faccessat(working->second.get(), "", X_OK, AT_EMPTY_PATH) != 0) {
    given_.erase(working);
  }
  if (given_.contains("/")) return {};
  for (const char* folder : kSystemFolders) {
    if (auto target = read_link(AT_FDCWD, folder)) {
      links_[folder] = std::move(*target);
    } else if (target != fail(ENOENT)) {
      system_[folder] = TRY(explain(clone_mounts(folder, kReadOnlyMount), folder));
    }
  }
  return {};
}

Result<> Root::attach_own(UniqueFd proc, bool preload) {
  for (const auto& [folder, tree] : system_) TRY(attach(tree, folder));
  for (const auto& [path, target] : links_) TRY(add_link(path, target));
  TRY(attach(proc, "/proc"));
  TRY(attach_new("tmpfs", {{"mode", "1777"}}, "/tmp"));
  TRY(attach_new("tmpfs", {{"mode", "0755"}}, "/run"));
  for (const auto& [place, tree] : own_) TRY(attach(tree, place));
  TRY(attach_new("tmpfs", {{"mode", "1777"}}, "/dev/shm"));
  TRY(attach_new("devpts", {{"mode", "0620"}, {"ptmxmode", "0666"}}, "/dev/pts",
                 MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC));
  // The host's configuration is hidden, since it names the other tenants.
  for (const char* settings : {"/etc/devgate", kSettingsFolder}) {
    if (status_at(AT_FDCWD, settings))
      TRY(attach_new("tmpfs", {{"mode", "0755"}}, settings, kReadOnlyMount));
  }
  if (!preload) files_.erase(kPreload);
  for (const auto& [path, file] : files_) {
    TRY(explain(make_folders(fs::path(path).parent_path(), 0755), path));
    TRY(explain(write_file(path, file.content, O_CREAT), path));
    TRY(explain(sys(::chmod(path.c_str(), file.mode)), path));
    if (!file.covers.empty())
      TRY(attach(TRY(explain(clone_mounts(path, kReadOnlyMount), path)), file.covers));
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

void Root::enter_working_folder(const std::string& folder) const {
  const auto status = status_at(AT_FDCWD, folder);
  const bool is_same = status && working_folder_ == id_of(*status);
  if (folder == "/" || (is_same && ::chdir(folder.c_str()) == 0)) return;
  std::string why = fmt::format("uid {} may not enter {}", ::getuid(), folder);
  if (is_sandboxes_own(folder)) why = fmt::format("a sandbox does not get the host's {}", folder);
  if (folder.empty()) why = "the working directory has been removed";
  std::ignore = write_all(STDERR_FILENO, "devgate: the command runs in /, as " + inert(why) + "\n");
}

Result<> Root::enter(const LaunchOptions& options) {
  // The kernel allows a new procfs only while another is mounted, so this precedes pivot_root.
  UniqueFd proc = TRY(explain(make_mount("proc", {}, kNoDevicesOrSetuid | MOUNT_ATTR_NOEXEC),
                              "mounting the sandbox's /proc"));
  // User namespaces expose much of the kernel, so they are forbidden. The limit is opened through
  // our own procfs, since a mapped user can mount anything at /proc.
  TRY(explain(open_at(proc.get(), "sys/user/max_user_namespaces", O_WRONLY)
                  .and_then([](const UniqueFd& limit) { return write_all(limit.get(), "0"); }),
              "forbidding user namespaces"));
  const UniqueFd empty = TRY(explain(make_mount("tmpfs", {{"mode", "0755"}}), "mounting tmpfs"));
  TRY(explain(enter_root((given_.contains("/") ? given_.at("/") : empty).get()), "pivot_root"));
  TRY(attach_own(std::move(proc), options.preload));
  TRY(attach_given(options));
  // If the root were writable, a file written beside a given path would be lost with the sandbox.
  if (!given_.contains("/")) TRY(explain(make_read_only(empty.get()), "making / read-only"));
  enter_working_folder(options.working_folder);
  return {};
}

Environment Root::environment(const LaunchOptions& options) const {
  Environment variables = options.environment;
  variables.insert(from_policy_.begin(), from_policy_.end());
  variables["DEVGATE_GATE_SOCKET"] = std::string(kContainerRunFolder) + "/gate.sock";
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

}  // namespace devgate
