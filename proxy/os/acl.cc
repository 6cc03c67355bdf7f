#include "proxy/os/acl.h"

#include <linux/limits.h>
#include <linux/posix_acl_xattr.h>
#include <sys/xattr.h>

#include <map>
#include <memory>

#include "proxy/os/files.h"

namespace devgate::os {
namespace {

constexpr const char* kAttribute = "system.posix_acl_access";
constexpr auto kNoId = static_cast<uint32_t>(ACL_UNDEFINED_ID);
constexpr size_t kEntrySize = sizeof(posix_acl_xattr_entry);

struct Stored {
  posix_acl_xattr_header header{POSIX_ACL_XATTR_VERSION};
  std::array<posix_acl_xattr_entry, XATTR_SIZE_MAX / kEntrySize> entries{};
};

// The entries are sorted by tag and id, which is the order that the kernel wants.
using Acl = std::map<std::pair<uint16_t, uint32_t>, uint16_t>;

SysResult<Acl> read_acl(const std::string& path, Stored& room) {
  const mode_t mode = TRY(status_at(AT_FDCWD, path)).st_mode;
  const auto bits = [&](unsigned shift) { return static_cast<uint16_t>((mode >> shift) & 7U); };
  Acl acl{{{ACL_USER_OBJ, kNoId}, bits(6)},
          {{ACL_GROUP_OBJ, kNoId}, bits(3)},
          {{ACL_MASK, kNoId}, bits(3)},
          {{ACL_OTHER, kNoId}, bits(0)}};
  const auto size = sys(::getxattr(path.c_str(), kAttribute, &room, sizeof(room)));
  if (size == fail(ENODATA)) return acl;
  const size_t count = static_cast<size_t>(TRY(size)) / kEntrySize;
  for (const auto& entry : std::span(room.entries).first(count))
    acl[{entry.e_tag, entry.e_id}] = entry.e_perm;
  return acl;
}

}  // namespace

SysResult<> add_to_acl(const std::string& path, uint16_t tag, uint32_t id, uint16_t permissions) {
  const auto stored = std::make_unique<Stored>();
  Acl acl = TRY(read_acl(path, *stored));
  uint16_t& mask = acl[{ACL_MASK, kNoId}];
  // The mask is about to grow, and must then let through nothing that it has held back.
  for (auto& [whose, granted] : acl) {
    if (whose.first != ACL_USER_OBJ && whose.first != ACL_OTHER) granted &= mask;
  }
  mask |= permissions;
  acl[{tag, id}] |= permissions;
  if (acl.size() > stored->entries.size()) return fail(E2BIG);
  for (size_t at = 0; const auto& [whose, granted] : acl)
    stored->entries.at(at++) = {whose.first, granted, whose.second};
  TRY(sys(::setxattr(path.c_str(), kAttribute, stored.get(),
                     sizeof(stored->header) + (acl.size() * kEntrySize), 0)));
  return {};
}

}  // namespace devgate::os
