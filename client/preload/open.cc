// Opens are made so that the filter does not trap them, which keeps ordinary files at native speed.
// Opening a placeholder node fails, and is then forwarded to the worker.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "client/preload/interruptions.h"
#include "client/preload/proc_view.h"
#include "client/preload/proxy_fd.h"

namespace devgate::preload {

// What `syscall` does for openat.
[[gnu::visibility("hidden")]] long long_openat(long number, int dir, const char* path, int flags,
                                               mode_t mode) __asm__("devgate_long_openat");

namespace {

// Returns nothing unless the path leads to a granted node, or to a descriptor of one in /proc.
std::optional<long> open_device(int dir, const char* path, int flags) {
  struct stat status{};
  if (raw_call(SYS_newfstatat, dir, path, &status, 0) != 0) return std::nullopt;
  if (is_proxy_mode(status.st_mode)) {
    const auto description = describe(0, status.st_ino);
    if (description) status = description->status;
  }
  if (!S_ISCHR(status.st_mode) && !S_ISBLK(status.st_mode)) return std::nullopt;
  const long result =
      forward_and_wait(SYS_openat, -1, status.st_dev, status.st_ino, as_word(flags));
  return result == -EBADF ? std::nullopt : std::optional(result);
}

bool may_be_device(long error) { return error == EACCES || error == ENXIO; }

long open_at(int dir, const char* path, int flags, mode_t mode) {
  const long result = call_libc(next::openat, SYS_openat, dir, path, flags | kUntrappedOpen, mode);
  if (may_be_device(-result)) return open_device(dir, path, flags).value_or(result);
  // This time it is trapped, so that the gate can record an open of a node that is not granted.
  if (result == -ENOENT && (flags & O_ACCMODE) == O_RDWR && std::strncmp(path, "/dev/", 5) == 0)
    return call_past_stray_eintr(next::openat, SYS_openat, dir, path, flags, mode);
  return result;
}

int flags_of(const char* mode) {
  const auto has = [&](char letter) {
    return std::memchr(mode, letter, std::strcspn(mode, ",")) != nullptr;
  };
  const int one_way = *mode == 'r' ? O_RDONLY : O_WRONLY;
  return (has('+') ? O_RDWR : one_way) | (*mode == 'a' ? O_APPEND : 0) | (has('e') ? O_CLOEXEC : 0);
}

FILE* as_stream(long opened, const char* mode) {
  const int descriptor = as_libc_result<int>(opened);
  FILE* const stream = descriptor < 0 ? nullptr : ::fdopen(descriptor, mode);
  if (stream == nullptr && descriptor >= 0) raw_call(SYS_close, descriptor);
  return stream;
}

}  // namespace

// This avoids the next openat, which may be another library's that calls `syscall` in turn.
long long_openat(long number, int dir, const char* path, int flags, mode_t mode) {
  const long result = raw_call(number, dir, path, flags | kUntrappedOpen, mode);
  return as_libc_result(may_be_device(-result) ? open_device(dir, path, flags).value_or(result)
                                               : result);
}

extern "C" {

int own_openat(int dir, const char* path, int flags, mode_t mode) DEVGATE_AS("openat");
int own_openat(int dir, const char* path, int flags, mode_t mode) {
  const ProcView view(path);
  return as_libc_result<int>(open_at(dir, view.path(), flags, mode));
}

int own_open(const char* path, int flags, mode_t mode) DEVGATE_AS("open");
int own_open(const char* path, int flags, mode_t mode) {
  return own_openat(AT_FDCWD, path, flags, mode);
}

int own_creat(const char* path, mode_t mode) DEVGATE_AS("creat");
int own_creat(const char* path, mode_t mode) {
  return own_open(path, O_WRONLY | O_CREAT | O_TRUNC, mode);
}

FILE* own_fopen(const char* path, const char* mode) DEVGATE_AS("fopen");
FILE* own_fopen(const char* path, const char* mode) {
  const ProcView view(path);
  // libc's own open would be trapped. fdopen knows no other letters.
  if (*mode == 'r' && std::strchr(mode, '+') != nullptr && mode[std::strspn(mode, "r+be")] == '\0')
    return as_stream(open_at(AT_FDCWD, view.path(), flags_of(mode), 0), mode);
  FILE* const stream = next::fopen.get()(view.path(), mode);
  if (stream != nullptr || !may_be_device(errno)) return stream;
  const auto opened = open_device(AT_FDCWD, path, flags_of(mode));
  return opened ? as_stream(*opened, mode) : nullptr;
}

// A failure would close the stream, so a device is opened first, and put behind the stream last.
FILE* own_freopen(const char* path, const char* mode, FILE* stream) DEVGATE_AS("freopen");
FILE* own_freopen(const char* path, const char* mode, FILE* stream) {
  const int flags = flags_of(mode);
  const auto opened = path == nullptr ? std::nullopt : open_device(AT_FDCWD, path, flags);
  if (!opened) return next::freopen.get()(path, mode, stream);
  stream = next::freopen.get()(*opened < 0 ? "" : "/dev/null", mode, stream);
  if (as_libc_result(*opened) < 0) return nullptr;
  if (stream != nullptr) raw_call(SYS_dup3, *opened, ::fileno(stream), flags & O_CLOEXEC);
  raw_call(SYS_close, *opened);
  return stream;
}

}  // extern "C"
}  // namespace devgate::preload
