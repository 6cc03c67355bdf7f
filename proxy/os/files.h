// Directories, and files on disk or in memory.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "policy/base/access.h"
#include "proxy/os/fd.h"

namespace devgate::os {

struct FileId {
  uint64_t device = 0;
  uint64_t inode = 0;
  auto operator<=>(const FileId&) const = default;
};

inline FileId id_of(const struct stat& status) { return {status.st_dev, status.st_ino}; }

// The access mode in the flags of open, and back. The fourth mode allows only ioctls.
constexpr Access access_of_open(int flags) {
  const int mode = flags & O_ACCMODE;
  return {mode == O_RDONLY || mode == O_RDWR, mode == O_WRONLY || mode == O_RDWR};
}
constexpr int open_mode_for(Access access) {
  if (access.read) return access.write ? O_RDWR : O_RDONLY;
  return access.write ? O_WRONLY : O_ACCMODE;
}

// Every descriptor made here is close-on-exec.
SysResult<UniqueFd> open_at(int dir, const std::string& path, int flags, mode_t mode = 0);
inline SysResult<UniqueFd> open_file(const std::string& path, int flags, mode_t mode = 0) {
  return open_at(AT_FDCWD, path, flags, mode);
}
// An O_PATH descriptor for `path`, resolved as if `root` were the root.
SysResult<UniqueFd> resolve_in_root(int root, const std::string& path, bool follow_last);
// Gives ELOOP if any part of the path is a symbolic link.
SysResult<UniqueFd> open_without_links(const std::string& path, int flags, mode_t mode);
SysResult<UniqueFd> duplicate(int descriptor, int lowest = 0);

SysResult<> set_mode(int descriptor, mode_t mode);
SysResult<> set_flags(int descriptor, int flags);  // as F_SETFL does
SysResult<struct stat> status_of(int descriptor);
SysResult<struct stat> status_at(int dir, const std::string& path);
SysResult<std::string> read_link(int dir, const std::string& path);
SysResult<std::vector<std::string>> list_dir(int dir, const std::string& path);
// Like mkdir -p. The directories that it makes get exactly `mode`.
SysResult<> make_dirs(const std::string& path, mode_t mode);
SysResult<> make_link(const std::string& path, const std::string& target);
SysResult<> make_node(const std::string& path, mode_t type_and_mode, dev_t number);

SysResult<size_t> read_at(int descriptor, uint64_t offset, std::span<std::byte> data);
SysResult<size_t> write_at(int descriptor, uint64_t offset, std::span<const std::byte> data);
SysResult<> write_all(int descriptor, std::string_view text);
// Reads from the descriptor's position to the end. Gives EFBIG past `limit`.
SysResult<std::string> read_all(int descriptor, size_t limit = size_t{1} << 28);
SysResult<std::string> read_file(int dir, const std::string& path);
SysResult<> write_file(const std::string& path, std::string_view text, int flags = 0);

// Appends a newline if `descriptor` is a regular file whose last line lacks one.
SysResult<> end_torn_line(int descriptor);

// After replace_file, or a crash in it, readers find the old content or the new. Only one process
// may write at a time.
enum class Durability : uint8_t { kInMemory, kOnDisk };
SysResult<> replace_file(const std::string& path, std::string_view text, Durability durability);

// The memfd has mode 0, so that nobody can reopen it through /proc, and its size is sealed.
SysResult<UniqueFd> make_memfd(const char* name, uint64_t size, unsigned flags = 0);
SysResult<UniqueFd> memfd_holding(std::string_view text);

}  // namespace devgate::os
