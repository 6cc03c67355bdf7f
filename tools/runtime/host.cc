#include "tools/runtime/host.h"

#include <mntent.h>
#include <sys/sysmacros.h>

#include <array>

#include "drivers/api/node_path.h"
#include "drivers/families.h"
#include "proxy/os/files.h"

namespace devgate::runtime {
namespace {

namespace fs = std::filesystem;

void add_nodes(const fs::path& pattern, Host& host) {
  const fs::path dir = pattern.parent_path();
  host.keep(dir, "the host's " + dir.native(), false);
  for (const std::string& name : os::list_dir(AT_FDCWD, dir).value_or(std::vector<std::string>())) {
    const std::string path = dir / name;
    if (!drivers::matches_node_pattern(pattern.native(), path)) continue;
    if (const auto status = os::status_at(AT_FDCWD, path)) {
      host.nodes.push_back({.path = path,
                            .block = S_ISBLK(status->st_mode),
                            .major_number = major(status->st_rdev),
                            .minor_number = minor(status->st_rdev)});
    }
  }
}

// Finds the kernel's file systems wherever they are mounted, as in a chroot.
Result<> keep_kernel_mounts(Host& host) {
  const std::unique_ptr<FILE, int (*)(FILE*)> table(::setmntent("/proc/self/mounts", "re"),
                                                    &::endmntent);
  if (!table) return fail("cannot read /proc/self/mounts");
  mntent entry{};
  std::array<char, 16384> line{};
  while (::getmntent_r(table.get(), &entry, line.data(), line.size()) != nullptr) {
    const std::string type = entry.mnt_type;
    if (type == "devtmpfs") host.kept.push_back({entry.mnt_dir, "the host's /dev", false});
    if (type == "proc" || type == "sysfs" || type == "cgroup" || type == "cgroup2") {
      host.kept.push_back({entry.mnt_dir, "the host's " + type});
    }
  }
  return {};
}

}  // namespace

Result<Host> Host::probe(const std::string& admin_socket) {
  Host host;
  host.keep("/dev", "the host's /dev", false);
  host.keep("/proc", "the host's /proc");
  host.keep("/sys", "the host's /sys");
  TRY(keep_kernel_mounts(host));
  host.keep(admin_socket, "devgate's admin socket");
  host.keep("/run/devgate", "devgate's state directory");
  host.keep("/var/lib/devgate", "devgate's state directory");
  host.keep("/etc/devgate", "devgate's configuration");

  TRY(host.add_profiles(
      drivers::built_in_sources()));  // the daemon's own are known once it gives a lease
  return host;
}

Result<> Host::add_profiles(const policy::Sources& sources) {
  const auto catalog = TRY(policy::Catalog::load_lazily({.profiles = sources.profiles}));
  for (const policy::Policy& policy : catalog->policies()) {
    for (const policy::Node& node : policy.profile.nodes) {
      if (node_patterns.insert(node.path).second) add_nodes(node.path, *this);
    }
  }
  return {};
}

void Host::keep(const fs::path& path, const std::string& what, bool with_contents) {
  std::error_code error;
  const fs::path real = fs::weakly_canonical(path, error);
  kept.push_back({error ? path : real, what, with_contents});
}

}  // namespace devgate::runtime
