// Redirects opens to the sandbox's view of /proc, and retries after the stray EINTRs that a
// handler's entry point cannot undo. From glibc 2.41, a threaded program makes these calls at a
// site that does not show which call it was.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <concepts>

#include "client/preload/interruptions.h"
#include "client/preload/next.h"
#include "client/preload/proc_view.h"

namespace devgate::preload {
namespace {

uint64_t as_word(const void* pointer) { return address_of(pointer); }
uint64_t as_word(std::integral auto number) { return static_cast<uint64_t>(number); }

// `function` is libc's wrapper for the system call `number`, and takes the same arguments.
template <class Function, class... Arguments>
auto call_past_stray_eintr(long number, Next<Function>& function, Arguments... arguments) {
  const int errno_before = errno;
  for (;; errno = errno_before) {
    const auto result = function.get()(arguments...);
    if (result != -1 || errno != EINTR || !is_eintr_stray({number, {as_word(arguments)...}}))
      return result;
  }
}

}  // namespace

extern "C" {

int own_openat(int dir, const char* path, int flags, mode_t mode) DEVGATE_AS("openat");
int own_openat(int dir, const char* path, int flags, mode_t mode) {
  const ProcView view(path);
  return call_past_stray_eintr(SYS_openat, next::openat, dir, view.path(), flags, mode);
}

int own_open(const char* path, int flags, mode_t mode) DEVGATE_AS("open");
int own_open(const char* path, int flags, mode_t mode) {
  return own_openat(AT_FDCWD, path, flags, mode);
}

FILE* own_fopen(const char* path, const char* mode) DEVGATE_AS("fopen");
FILE* own_fopen(const char* path, const char* mode) {
  const ProcView view(path);
  return next::fopen.get()(view.path(), mode);
}

ssize_t own_pread(int descriptor, void* to, size_t size, off_t offset) DEVGATE_AS("pread");
ssize_t own_pread(int descriptor, void* to, size_t size, off_t offset) {
  return call_past_stray_eintr(SYS_pread64, next::pread, descriptor, to, size, offset);
}

ssize_t own_pwrite(int descriptor, const void* from, size_t size, off_t offset)
    DEVGATE_AS("pwrite");
ssize_t own_pwrite(int descriptor, const void* from, size_t size, off_t offset) {
  return call_past_stray_eintr(SYS_pwrite64, next::pwrite, descriptor, from, size, offset);
}

}  // extern "C"
}  // namespace devgate::preload
