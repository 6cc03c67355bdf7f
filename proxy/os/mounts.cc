#include "proxy/os/mounts.h"

#include <sched.h>
#include <sys/syscall.h>

#include <filesystem>

#include "policy/base/cast.h"
#include "proxy/os/files.h"

namespace devgate::os {
namespace {

SysResult<> set_attributes(int dir, const char* path, unsigned flags, mount_attr attributes) {
  TRY(sys(::mount_setattr(dir, path, flags, &attributes, sizeof(attributes))));
  return {};
}

}  // namespace

SysResult<UniqueFd> clone_mounts(const std::string& path, uint64_t attributes) {
  constexpr unsigned kWholeTree = AT_EMPTY_PATH | AT_RECURSIVE;
  const UniqueFd file = TRY(open_without_links(path, O_PATH, 0));
  UniqueFd tree =
      TRY(sys_fd(::open_tree(file.get(), "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | kWholeTree)));
  // The clone is private, or what is mounted on it would show on the host too.
  TRY(set_attributes(tree.get(), "", kWholeTree,
                     {.attr_set = attributes, .propagation = MS_PRIVATE}));
  return tree;
}

SysResult<UniqueFd> make_mount(const char* type, MountOptions options, uint64_t attributes) {
  const UniqueFd context = TRY(sys_fd(::fsopen(type, FSOPEN_CLOEXEC)));
  TRY(sys(::fsconfig(context.get(), FSCONFIG_SET_STRING, "source", type, 0)));
  for (const auto& [name, value] : options)
    TRY(sys(::fsconfig(context.get(), FSCONFIG_SET_STRING, name, value, 0)));
  TRY(sys(::fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0)));
  return sys_fd(::fsmount(context.get(), FSMOUNT_CLOEXEC, low_word(attributes)));
}

SysResult<> attach_mount(int mount, const std::string& path) {
  if (!status_at(AT_FDCWD, path)) {
    const bool is_dir = S_ISDIR(TRY(status_of(mount)).st_mode);
    TRY(make_dirs(is_dir ? path : std::filesystem::path(path).parent_path().native(), 0755));
    if (!is_dir) TRY(write_file(path, "", O_CREAT));
  }
  TRY(sys(::move_mount(mount, "", AT_FDCWD, path.c_str(),
                       MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS)));
  return {};
}

SysResult<> make_read_only(int mount) {
  return set_attributes(mount, "", AT_EMPTY_PATH, {.attr_set = MOUNT_ATTR_RDONLY});
}

SysResult<> unshare_read_only() {
  TRY(sys(::unshare(CLONE_NEWNS)));
  return set_attributes(AT_FDCWD, "/", AT_RECURSIVE,
                        {.attr_set = MOUNT_ATTR_RDONLY, .propagation = MS_SLAVE});
}

SysResult<> enter_root(int mount) {
  TRY(set_attributes(AT_FDCWD, "/", AT_RECURSIVE, {.propagation = MS_PRIVATE}));
  // A new root has to be attached somewhere, and every host has /dev.
  TRY(attach_mount(mount, "/dev"));
  TRY(sys(::fchdir(mount)));
  TRY(sys(::syscall(SYS_pivot_root, ".", ".")));
  TRY(sys(::umount2(".", MNT_DETACH)));
  TRY(sys(::chdir("/")));
  return {};
}

}  // namespace devgate::os
