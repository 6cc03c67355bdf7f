#include "proxy/os/filter.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "policy/base/cast.h"
#include "proxy/os/address_map.h"
#include "proxy/os/files.h"

namespace devgate::os {

Filter::Filter(uint32_t otherwise, uint32_t foreign_abi)
    : context_(::seccomp_init(otherwise), &::seccomp_release) {
  error_ = -::seccomp_attr_set(context_.get(), SCMP_FLTATR_ACT_BADARCH, foreign_abi);
  if (error_ == 0) error_ = -::seccomp_attr_set(context_.get(), SCMP_FLTATR_CTL_TSYNC, 1);
  // The kernel caches verdicts that depend on no argument. Of the rest, ioctl is the hottest.
  if (error_ == 0) error_ = -::seccomp_syscall_priority(context_.get(), SYS_ioctl, UINT8_MAX);
}

void Filter::add(uint32_t action, int call, std::initializer_list<scmp_arg_cmp> conditions) {
  if (error_ != 0) return;
  error_ = -::seccomp_rule_add_array(context_.get(), action, call,
                                     static_cast<unsigned>(conditions.size()), conditions.begin());
}

void Filter::allow(std::initializer_list<int> calls) {
  for (const int call : calls) add(SCMP_ACT_ALLOW, call);
}

SysResult<std::string> Filter::program() const {
  if (error_ != 0) return fail(error_);
  const UniqueFd file = TRY(sys_fd(::memfd_create("devgate-filter", MFD_CLOEXEC)));
  if (const int error = -::seccomp_export_bpf(context_.get(), file.get()); error != 0) {
    return fail(error);
  }
  TRY(sys(::lseek(file.get(), 0, SEEK_SET)));
  return read_all(file.get());
}

SysResult<> Filter::load() const {
  if (error_ != 0) return fail(error_);
  if (const int error = -::seccomp_load(context_.get()); error != 0) return fail(error);
  return {};
}

void allow_threaded_runtime(Filter& filter) {
  filter.allow({SYS_brk, SYS_madvise, SYS_mremap, SYS_munmap, SYS_memfd_create});
  for (const int call : {SYS_mmap, SYS_mprotect}) {
    filter.add(SCMP_ACT_ALLOW, call, {bits_are(2, PROT_EXEC, 0)});
  }
  // clone3 hides its flags from a filter. It gets ENOSYS, and glibc falls back to clone.
  filter.add(
      SCMP_ACT_ALLOW, SYS_clone,
      {int_is(0, CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM |
                     CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID)});
  filter.allow({SYS_exit, SYS_exit_group, SYS_futex, SYS_getcpu, SYS_getpid, SYS_gettid, SYS_rseq,
                SYS_sched_getaffinity, SYS_sched_getparam, SYS_sched_getscheduler, SYS_sched_yield,
                SYS_set_robust_list});
  filter.allow(
      {SYS_clock_gettime, SYS_clock_nanosleep, SYS_gettimeofday, SYS_nanosleep, SYS_getrandom});
  filter.allow({SYS_restart_syscall, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn,
                SYS_sigaltstack});
  filter.add(SCMP_ACT_ALLOW, SYS_tgkill, {int_is(0, as_register(::getpid()))});
  filter.allow({SYS_close, SYS_fstat, SYS_lseek, SYS_poll, SYS_pread64, SYS_pwrite64, SYS_read,
                SYS_recvmsg, SYS_sendmsg, SYS_shutdown, SYS_write});
  // F_SETOWN is left out, since it could send signals to other processes.
  for (const int command : {F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_DUPFD_CLOEXEC, F_ADD_SEALS}) {
    filter.add(SCMP_ACT_ALLOW, SYS_fcntl, {int_is(1, as_register(command))});
  }
  filter.add(SCMP_ACT_ALLOW, SYS_ioctl, {int_is(1, kProcmapQuery)});
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  filter.allow({SYS_pipe, SYS_pipe2});  // the sanitizers test pointers by writing to a pipe
#endif
}

}  // namespace devgate::os
