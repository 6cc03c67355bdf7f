#include "proxy/worker/frontend/seccomp/lock_calls.h"

#include <sys/file.h>

#include "policy/base/cast.h"
#include "proxy/worker/gate/pending_closes.h"

namespace devgate::frontend {
namespace {

constexpr uint64_t kEndOfAnyFile = ~uint64_t{0};

// A lock whose file has just been closed must not be in the way.
gate::FileLocks& locks_of(const gate::OpenFile& file) {
  file.device().pending_closes().await_files(file.device());
  return file.device().file_locks();
}

// A node's size is zero, so SEEK_END counts from the start.
SysResult<Extent> range_of(const struct flock& asked, gate::OpenFile& file) {
  if (asked.l_whence != SEEK_SET && asked.l_whence != SEEK_CUR && asked.l_whence != SEEK_END)
    return fail(EINVAL);
  const int64_t base = asked.l_whence == SEEK_CUR ? as_signed(file.position()) : 0;
  int64_t start = 0;
  int64_t end = 0;
  if (__builtin_add_overflow(base, asked.l_start, &start)) return fail(EOVERFLOW);
  if (start < 0) return fail(EINVAL);
  if (asked.l_len == 0) return Extent{as_register(start), kEndOfAnyFile};
  if (__builtin_add_overflow(start, asked.l_len, &end)) return fail(EOVERFLOW);
  if (end < 0) return fail(EINVAL);
  return Extent{as_register(std::min(start, end)), as_register(std::max(start, end))};
}

void report_conflict(const std::optional<gate::FileLock>& other, struct flock& answer,
                     TaskCaller& caller) {
  answer.l_type = F_UNLCK;
  if (!other) return;
  answer.l_type = other->exclusive ? F_WRLCK : F_RDLCK;
  answer.l_whence = SEEK_SET;
  answer.l_start = as_signed(other->range.start);
  answer.l_len = other->range.end == kEndOfAnyFile ? 0 : as_signed(other->range.length());
  answer.l_pid = other->process ? caller.inner_pid_of(other->process->process) : -1;
}

}  // namespace

SysResult<> serve_flock(gate::OpenFile& file, int operation, gate::Caller& caller) {
  const int type = operation & ~LOCK_NB;
  const gate::FileLock lock{
      .node = file.name(), .exclusive = type == LOCK_EX, .file = file.lock_owner()};
  if (type == LOCK_UN) return locks_of(file).release(lock);
  if (type != LOCK_SH && type != LOCK_EX) return fail(EINVAL);
  if (file.access() == Access{}) return fail(EBADF);
  return locks_of(file).take(lock, type == operation, caller);
}

SysResult<> serve_record_lock(gate::OpenFile& file, int descriptor, int command, uint64_t address,
                              TaskCaller& caller) {
  const bool is_posix = command == F_GETLK || command == F_SETLK || command == F_SETLKW;
  if (!is_posix && command != F_OFD_GETLK && command != F_OFD_SETLK && command != F_OFD_SETLKW)
    return fail(EINVAL);
  struct flock asked{};
  if (!caller.read(address, bytes_of(asked))) return fail(EFAULT);
  gate::FileLock lock{gate::FileLock::Kind::kRecord, file.name(), TRY(range_of(asked, file)),
                      asked.l_type == F_WRLCK, file.lock_owner()};
  if (is_posix) {
    const auto process = caller.lock_holder(file, descriptor);
    if (!process) return fail(ENOLCK);
    lock.process = *process;
    lock.descriptor = descriptor;
  } else if (asked.l_pid != 0) {
    return fail(EINVAL);
  }
  const bool tests = command == F_GETLK || command == F_OFD_GETLK;
  if (asked.l_type == F_UNLCK && !tests) return locks_of(file).release(lock);
  if (asked.l_type != F_RDLCK && asked.l_type != F_WRLCK) return fail(EINVAL);
  if (tests) {
    report_conflict(locks_of(file).find_conflict(lock), asked, caller);
    return caller.write(address, bytes_of(asked)) ? SysResult<>() : fail(EFAULT);
  }
  if (!file.access().covers(lock.exclusive ? kWrite : kRead)) return fail(EBADF);
  return locks_of(file).take(lock, command == F_SETLKW || command == F_OFD_SETLKW, caller);
}

}  // namespace devgate::frontend
