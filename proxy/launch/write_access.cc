#include "proxy/launch/write_access.h"

#include <fmt/core.h>
#include <grp.h>
#include <sys/fsuid.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "proxy/os/acl.h"
#include "proxy/os/files.h"

namespace devgate::launch {
namespace {

SysResult<bool> is_denied(const User& user, int file, int access) {
  TRY(sys(::setgroups(user.groups.size(), user.groups.data())));
  ::setfsgid(user.gid);
  ::setfsuid(user.uid);
  const auto allowed = sys(::faccessat(file, "", access, AT_EACCESS | AT_EMPTY_PATH));
  ::setfsuid(0);
  ::setfsgid(0);
  return allowed == fail(EACCES);
}

// Whoever can write to these paths can become root, or the home's owner. Also, sshd refuses a home
// that has such an ACL entry.
bool belongs_to_host(const std::filesystem::path& path) {
  constexpr std::array kDirs{"/",    "/dev", "/home",    "/opt",     "/root",
                             "/run", "/var", "/var/lib", "/var/log", "/var/spool"};
  constexpr std::array kTrees{"/bin/",
                              "/boot/",
                              "/etc/",
                              "/lib/",
                              "/lib64/",
                              "/proc/",
                              "/root/.",
                              "/run/devgate/",
                              "/run/systemd/",
                              "/sbin/",
                              "/sys/",
                              "/usr/",
                              "/var/lib/devgate/",
                              "/var/log/devgate/",
                              "/var/spool/cron/"};
  const auto holds = [&](const char* start) { return (path.native() + "/").starts_with(start); };
  return std::ranges::count(kDirs, path.native()) > 0 || path.parent_path() == "/home" ||
         std::ranges::any_of(kTrees, holds);
}

// Gives whether the user needs the tenant's group to write to the path.
Result<bool> grant(const GivenPath& path, gid_t group, const User& user) {
  const os::UniqueFd file = TRY(explain(os::open_without_links(path.real, O_PATH, 0), path.real));
  const bool is_dir = S_ISDIR(TRY(explain(os::status_of(file.get()), path.real)).st_mode);
  const uint16_t access = R_OK | W_OK | (is_dir ? X_OK : 0);
  if (!TRY(explain(is_denied(user, file.get(), access & ~R_OK), path.real))) return false;
  if (belongs_to_host(path.real)) {
    return fail(
        fmt::format("--writable {}: uid {} may not write there, and devgate grants no access to a "
                    "home or system directory; name a directory that is for the command alone",
                    path.real, user.uid));
  }
  // A tenant may have planted the link, in a directory that it was given before.
  if (path.named != path.real) {
    return fail(fmt::format(
        "--writable {}: it leads to {}, where uid {} may not write; name that path to allow it",
        path.named, path.real, user.uid));
  }
  TRY(explain(
      os::add_to_acl(fmt::format("/proc/self/fd/{}", file.get()), ACL_GROUP, group, access),
      fmt::format("--writable {}: uid {} may not write there, and adding that to its access "
                  "control list failed",
                  path.real, user.uid)));
  return true;
}

}  // namespace

Result<> grant_write_access(const LaunchOptions& options, gid_t tenant_group, User& user) {
  for (const GivenPath& path : options.paths) {
    if (!path.writable || !TRY(grant(path, tenant_group, user))) continue;
    if (user.gid != tenant_group && std::ranges::count(user.groups, tenant_group) == 0)
      user.groups.push_back(tenant_group);
  }
  return {};
}

}  // namespace devgate::launch
