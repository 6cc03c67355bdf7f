#include "proxy/launch/user.h"

#include <fmt/core.h>
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>

#include <set>

#include "proxy/os/files.h"
#include "proxy/os/privileges.h"
#include "proxy/os/socket.h"

namespace devgate::launch {
namespace {

constexpr const char* kTenantIds = "/var/lib/devgate/uids";

// FNV-1a gives a tenant the same id on every host that shares its files, unless two names collide.
uint32_t hash_of(std::string_view name) {
  uint32_t hash = 0x811c9dc5;
  for (const char letter : name) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x01000193;
  return hash;
}

std::string same_id(uint32_t id) { return fmt::format("{0} {0} 1\n", id); }

}  // namespace

// Each id is a link to its tenant's name, which only one process can succeed in making.
Result<uid_t> id_of_tenant(const std::string& tenant) {
  constexpr uint32_t kIds = 1U << 26U;
  TRY(explain(os::make_dirs(kTenantIds, 0700), kTenantIds));
  for (uint32_t slot = hash_of(tenant);; ++slot) {
    const uid_t id = os::kFirstTenantUid + (slot % kIds);
    const std::string path = fmt::format("{}/{}", kTenantIds, id);
    const SysResult<> made = os::make_link(path, tenant);
    if (made) {
      // If a crash lost the link, another tenant could be given this one's files.
      const os::UniqueFd dir = TRY(explain(os::open_file(kTenantIds, O_RDONLY), kTenantIds));
      TRY(explain(sys(::fsync(dir.get())), kTenantIds));
    } else if (made != fail(EEXIST)) {
      TRY(explain(made, path));
    }
    if (TRY(explain(os::read_link(AT_FDCWD, path), path)) == tenant) return id;
  }
}

Result<> enter_user_namespace(const std::optional<User>& user, int parent) {
  // These are needed to mount, to bring up the loopback interface, and to forbid user namespaces.
  const std::initializer_list<int> kept{CAP_SYS_ADMIN, CAP_NET_ADMIN, CAP_SYS_RESOURCE};
  if (user) {
    TRY(explain(sys(::setgroups(user->groups.size(), user->groups.data())), "taking groups"));
    // The owner is not root, since what is used inside counts against the owner's limits too.
    TRY(os::change_user(os::private_uid(), os::private_uid(), {CAP_SYS_ADMIN}));
  }
  TRY(explain(sys(::unshare(CLONE_NEWUSER | CLONE_NEWNS)),
              "making a user namespace (see `devgate doctor`)"));
  std::byte signal{};
  TRY(explain(os::send_message(parent, signal), "asking for the ids to be mapped"));
  TRY(explain(os::receive_message(parent, signal), "waiting for the ids to be mapped"));
  return user ? os::change_user(user->uid, user->gid, kept) : os::keep_only(kept);
}

Result<> map_ids(pid_t child, const std::optional<User>& user, std::vector<gid_t> more_groups) {
  const auto write = [&](const char* name, const std::string& text) {
    return explain(os::write_file(fmt::format("/proc/{}/{}", child, name), text),
                   fmt::format("writing the sandbox's {}", name));
  };
  if (!user) {
    TRY(write("setgroups", "deny"));
    TRY(write("gid_map", same_id(::getegid())));
    return write("uid_map", same_id(::geteuid()));
  }
  // The namespace's root owns the /proc files of a non-dumpable process, which the tracer opens.
  const std::string root =
      fmt::format("0 {} 1\n", os::kFirstPrivateUid + static_cast<uid_t>(child));
  // A map has to fit in a page. The groups that do not fit still count, but have no number inside.
  constexpr size_t kMostGroups = 160;
  more_groups.insert(more_groups.end(), user->groups.begin(), user->groups.end());
  std::set<gid_t> groups{user->gid};
  for (const gid_t group : more_groups) {
    if (groups.size() < kMostGroups) groups.insert(group);
  }
  std::string map = groups.contains(0) ? "" : root;
  for (const gid_t group : groups) map += same_id(group);
  TRY(write("gid_map", map));
  return write("uid_map", root + same_id(user->uid));
}

}  // namespace devgate::launch
