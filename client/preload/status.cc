// stat and readlink would show a proxy descriptor as the socket that it is. These show its node.
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "client/preload/fortify.h"
#include "client/preload/proxy_fd.h"

namespace devgate::preload {

// libuv and others call statx through `syscall`.
[[gnu::visibility("hidden")]] long long_statx(long number, int dir, const char* path, int flags,
                                              unsigned mask,
                                              struct statx* status) __asm__("devgate_long_statx");

namespace {

// Without root, devgate cannot give a placeholder node its number.
bool lacks_number(mode_t mode, dev_t number) { return S_ISCHR(mode) && number == 0; }

std::optional<struct stat> status_of_device(mode_t mode, dev_t device, uint64_t inode) {
  const auto description = describe(S_ISSOCK(mode) ? 0 : device, inode);
  if (!description) return std::nullopt;
  const struct stat& told = description->status;
  struct stat node{};
  if (raw_call(SYS_stat, description->link.data(), &node) != 0 || node.st_dev != told.st_dev ||
      node.st_ino != told.st_ino)
    return told;
  node.st_rdev = told.st_rdev;
  return node;
}

int after_stat(long result, struct stat* status) {
  if (result == 0 &&
      (is_proxy_mode(status->st_mode) || lacks_number(status->st_mode, status->st_rdev)))
    *status = status_of_device(status->st_mode, status->st_dev, status->st_ino).value_or(*status);
  return as_libc_result<int>(result);
}

statx_timestamp as_timestamp(timespec time) {
  return {time.tv_sec, static_cast<uint32_t>(time.tv_nsec), 0};
}

int after_statx(long result, struct statx* status) {
  if (result != 0) return as_libc_result<int>(result);
  if (!is_proxy_mode(status->stx_mode) &&
      !lacks_number(status->stx_mode, makedev(status->stx_rdev_major, status->stx_rdev_minor)))
    return 0;
  const auto real = status_of_device(
      status->stx_mode, makedev(status->stx_dev_major, status->stx_dev_minor), status->stx_ino);
  if (!real) return 0;
  *status = {.stx_mask = STATX_BASIC_STATS,
             .stx_blksize = static_cast<uint32_t>(real->st_blksize),
             .stx_nlink = static_cast<uint32_t>(real->st_nlink),
             .stx_uid = real->st_uid,
             .stx_gid = real->st_gid,
             .stx_mode = static_cast<uint16_t>(real->st_mode),
             .stx_ino = real->st_ino,
             .stx_size = as_word(real->st_size),
             .stx_blocks = as_word(real->st_blocks),
             .stx_atime = as_timestamp(real->st_atim),
             .stx_ctime = as_timestamp(real->st_ctim),
             .stx_mtime = as_timestamp(real->st_mtim),
             .stx_rdev_major = major(real->st_rdev),
             .stx_rdev_minor = minor(real->st_rdev),
             .stx_dev_major = major(real->st_dev),
             .stx_dev_minor = minor(real->st_dev)};
  return 0;
}

// `text` is the part of the link that fitted in the caller's buffer.
std::optional<Description> describe_link(int dir, const char* path, std::string_view text) {
  constexpr std::string_view kSocket = "socket:[";
  struct stat status{};
  if (!text.starts_with(kSocket) && !kSocket.starts_with(text)) return std::nullopt;
  if (raw_call(SYS_newfstatat, dir, path, &status, 0) != 0 || !is_proxy_mode(status.st_mode))
    return std::nullopt;
  return describe(0, status.st_ino);
}

ssize_t after_readlink(long length, int dir, const char* path, char* to, size_t size) {
  const auto device = length > 0 ? describe_link(dir, path, {to, as_word(length)}) : std::nullopt;
  if (!device) return as_libc_result(length);
  const size_t shown = std::min(std::strlen(device->link.data()), size);
  std::memset(to, 0, as_word(length));  // callers often rely on a buffer that they had zeroed
  std::memcpy(to, device->link.data(), shown);
  return static_cast<ssize_t>(shown);
}

}  // namespace

long long_statx(long number, int dir, const char* path, int flags, unsigned mask,
                struct statx* status) {
  return after_statx(raw_call(number, dir, path, flags, mask, status), status);
}

extern "C" {

int own_fstat(int descriptor, struct stat* status) DEVGATE_AS("fstat");
int own_fstat(int descriptor, struct stat* status) {
  return after_stat(call_libc(next::fstat, SYS_fstat, descriptor, status), status);
}

int own_fstatat(int dir, const char* path, struct stat* status, int flags) DEVGATE_AS("fstatat");
int own_fstatat(int dir, const char* path, struct stat* status, int flags) {
  return after_stat(call_libc(next::fstatat, SYS_newfstatat, dir, path, status, flags), status);
}

int own_stat(const char* path, struct stat* status) DEVGATE_AS("stat");
int own_stat(const char* path, struct stat* status) {
  return after_stat(call_libc(next::stat, SYS_stat, path, status), status);
}

int own_lstat(const char* path, struct stat* status) DEVGATE_AS("lstat");
int own_lstat(const char* path, struct stat* status) {
  return after_stat(call_libc(next::lstat, SYS_lstat, path, status), status);
}

int own_statx(int dir, const char* path, int flags, unsigned mask, struct statx* status)
    DEVGATE_AS("statx");
int own_statx(int dir, const char* path, int flags, unsigned mask, struct statx* status) {
  return after_statx(call_libc(next::statx, SYS_statx, dir, path, flags, mask, status), status);
}

// Programs that were built with glibc before 2.33, as most vendors' are, call these four.
int own_fxstat(int version, int descriptor, struct stat* status) DEVGATE_AS("__fxstat");
int own_fxstat(int /*version*/, int descriptor, struct stat* status) {
  return own_fstat(descriptor, status);
}

int own_fxstatat(int version, int dir, const char* path, struct stat* status, int flags)
    DEVGATE_AS("__fxstatat");
int own_fxstatat(int /*version*/, int dir, const char* path, struct stat* status, int flags) {
  return own_fstatat(dir, path, status, flags);
}

int own_xstat(int version, const char* path, struct stat* status) DEVGATE_AS("__xstat");
int own_xstat(int /*version*/, const char* path, struct stat* status) {
  return own_stat(path, status);
}

int own_lxstat(int version, const char* path, struct stat* status) DEVGATE_AS("__lxstat");
int own_lxstat(int /*version*/, const char* path, struct stat* status) {
  return own_lstat(path, status);
}

ssize_t own_readlinkat(int dir, const char* path, char* to, size_t size) DEVGATE_AS("readlinkat");
ssize_t own_readlinkat(int dir, const char* path, char* to, size_t size) {
  return after_readlink(call_libc(next::readlinkat, SYS_readlinkat, dir, path, to, size), dir, path,
                        to, size);
}

ssize_t own_readlink(const char* path, char* to, size_t size) DEVGATE_AS("readlink");
ssize_t own_readlink(const char* path, char* to, size_t size) {
  return after_readlink(call_libc(next::readlink, SYS_readlink, path, to, size), AT_FDCWD, path, to,
                        size);
}

ssize_t own_readlinkat_chk(int dir, const char* path, char* to, size_t size, size_t room)
    DEVGATE_AS("__readlinkat_chk");
ssize_t own_readlinkat_chk(int dir, const char* path, char* to, size_t size, size_t room) {
  return own_readlinkat(dir, path, to, within(room, size));
}

ssize_t own_readlink_chk(const char* path, char* to, size_t size, size_t room)
    DEVGATE_AS("__readlink_chk");
ssize_t own_readlink_chk(const char* path, char* to, size_t size, size_t room) {
  return own_readlink(path, to, within(room, size));
}

}  // extern "C"
}  // namespace devgate::preload
