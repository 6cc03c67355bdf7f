// Detached mounts, which can be put together in a root that has no path to the host's root.
#pragma once

#include <sys/mount.h>

#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>

#include "proxy/os/fd.h"

namespace devgate::os {

inline constexpr uint64_t kNoDevicesOrSetuid = MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID;
inline constexpr uint64_t kReadOnlyMount = kNoDevicesOrSetuid | MOUNT_ATTR_RDONLY;

// Clones `path` and every mount below it. Gives ELOOP if any part of the path is a symbolic link.
SysResult<UniqueFd> clone_mounts(const std::string& path, uint64_t attributes);

using MountOptions = std::initializer_list<std::pair<const char*, const char*>>;
SysResult<UniqueFd> make_mount(const char* type, MountOptions options,
                               uint64_t attributes = kNoDevicesOrSetuid);

// Makes the mount point, a directory or a file, if there is none.
SysResult<> attach_mount(int mount, const std::string& path);

// The mounts below this one do not change.
SysResult<> make_read_only(int mount);

// Moves to a mount namespace of this process's own, in which nothing can be written by path.
SysResult<> unshare_read_only();

// Makes `mount` the root of this mount namespace, and detaches all else.
SysResult<> enter_root(int mount);

}  // namespace devgate::os
