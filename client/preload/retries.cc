// A signal can interrupt a trapped call before the worker has it. These calls would never have
// given EINTR on their own, so they are made again.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "client/preload/next.h"
#include "client/preload/proc_view.h"
#include "proto/trapped.h"

namespace devgate::preload {
namespace {

// Opening one end of a FIFO does wait, and a signal is how a program gives up on that.
bool should_open_again(int folder, const char* path, bool could_wait) {
  if (errno != EINTR || !could_wait) return errno == EINTR;
  struct stat status{};
  const bool waits = ::fstatat(folder, path, &status, 0) == 0 && S_ISFIFO(status.st_mode);
  errno = EINTR;
  return !waits;
}

bool should_transfer_again(ssize_t result, off_t offset) {
  return result == -1 && errno == EINTR && std::cmp_greater_equal(offset, kFirstTrappedOffset);
}

}  // namespace

extern "C" {

int own_openat(int folder, const char* path, int flags, mode_t mode) DEVGATE_AS("openat");
int own_openat(int folder, const char* path, int flags, mode_t mode) {
  const ProcView view(path);
  path = view.path();
  for (;;) {
    const int result = next::openat.get()(folder, path, flags, mode);
    if (result != -1 || !should_open_again(folder, path, (flags & (O_RDWR | O_NONBLOCK)) == 0))
      return result;
  }
}

int own_open(const char* path, int flags, mode_t mode) DEVGATE_AS("open");
int own_open(const char* path, int flags, mode_t mode) {
  return own_openat(AT_FDCWD, path, flags, mode);
}

FILE* own_fopen(const char* path, const char* mode) DEVGATE_AS("fopen");
FILE* own_fopen(const char* path, const char* mode) {
  const ProcView view(path);
  path = view.path();
  for (;;) {
    FILE* file = next::fopen.get()(path, mode);
    if (file != nullptr || !should_open_again(AT_FDCWD, path, std::strchr(mode, '+') == nullptr))
      return file;
  }
}

ssize_t own_pread(int descriptor, void* to, size_t size, off_t offset) DEVGATE_AS("pread");
ssize_t own_pread(int descriptor, void* to, size_t size, off_t offset) {
  for (;;) {
    const ssize_t result = next::pread.get()(descriptor, to, size, offset);
    if (!should_transfer_again(result, offset)) return result;
  }
}

ssize_t own_pwrite(int descriptor, const void* from, size_t size, off_t offset)
    DEVGATE_AS("pwrite");
ssize_t own_pwrite(int descriptor, const void* from, size_t size, off_t offset) {
  for (;;) {
    const ssize_t result = next::pwrite.get()(descriptor, from, size, offset);
    if (!should_transfer_again(result, offset)) return result;
  }
}

}  // extern "C"
}  // namespace devgate::preload
