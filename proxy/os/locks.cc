#include "proxy/os/locks.h"

#include <fcntl.h>
#include <sys/file.h>

namespace devgate::os {

// A flag is a record lock, which is independent of the lock that flock takes.
SysResult<> set_flag(int descriptor, bool raised, uint32_t which) {
  struct flock range{.l_start = which, .l_len = 1};
  range.l_type = raised ? F_RDLCK : F_UNLCK;
  TRY(sys(::fcntl(descriptor, F_OFD_SETLK, &range)));
  return {};
}

SysResult<bool> is_flagged(int descriptor, uint32_t which) {
  struct flock range{.l_start = which, .l_len = 1};
  range.l_type = F_WRLCK;
  TRY(sys(::fcntl(descriptor, F_OFD_GETLK, &range)));
  return range.l_type != F_UNLCK;
}

SysResult<> lock_file(int descriptor, bool wait) {
  TRY(sys(TEMP_FAILURE_RETRY(::flock(descriptor, LOCK_EX | (wait ? 0 : LOCK_NB)))));
  return {};
}

}  // namespace devgate::os
