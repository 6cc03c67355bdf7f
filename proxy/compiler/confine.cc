#include "proxy/compiler/confine.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <cstdlib>
#include <new>

#include "policy/base/text.h"
#include "proxy/compiler/protocol.h"
#include "proxy/jail/jail.h"
#include "proxy/os/privileges.h"

namespace devgate::compiler {
namespace {

// These two are called once before the handlers are set, since a handler cannot allocate.
const std::string& too_slow() {
  static const std::string answer =
      fmt::format("{}the policy takes more than {} s of processor time to compile; make it simpler",
                  kRefused, kProcessorTime.count());
  return answer;
}

const std::string& too_large() {
  static const std::string answer =
      fmt::format("{}the policy takes more than {} of memory to compile; make it simpler", kRefused,
                  format_bytes(kMemoryBytes));
  return answer;
}

[[noreturn]] void exit_with(const std::string& answer) {
  std::ignore = ::write(kAnswerSocket, answer.data(), answer.size());
  std::_Exit(EXIT_FAILURE);
}

SysResult<> set_limits() {
  too_slow();
  too_large();
  std::ignore = std::signal(SIGXCPU, [](int /*number*/) { exit_with(too_slow()); });
  std::set_new_handler([] { exit_with(too_large()); });
  const auto seconds = static_cast<rlim_t>(kProcessorTime.count());
  TRY(os::lower_limit(RLIMIT_CPU, seconds, seconds + 1));
  // A sanitizer has reserved terabytes already.
  if (!kIsSanitized) TRY(os::lower_limit(RLIMIT_AS, kMemoryBytes, kMemoryBytes));
  return os::lower_limit(RLIMIT_CORE, 0, 0);
}

// The filter allows no thread and no memfd, since either would get round a limit.
os::Filter compiler_filter() {
  os::Filter filter(SCMP_ACT_ERRNO(ENOSYS), SCMP_ACT_KILL_PROCESS);
  filter.allow({SYS_read, SYS_write, SYS_close, SYS_brk, SYS_mremap, SYS_munmap, SYS_futex,
                SYS_rt_sigreturn, SYS_exit_group});
  filter.add(SCMP_ACT_ALLOW, SYS_mmap,
             {os::bits_are(2, PROT_EXEC, 0), os::bits_are(3, MAP_SHARED, 0)});
  if (kIsSanitized) os::allow_threaded_runtime(filter);
  return filter;
}

}  // namespace

Result<> confine() {
  const pid_t broker = ::getppid();
  // A daemon that is not root has no other uid to give, but may have been given capabilities.
  TRY(::geteuid() == 0 ? jail::enter_jail({}, 0, {}) : explain(os::drop_capabilities(), "capset"));
  // Only the broker enforces the deadline. This comes after the change of uid, which clears it.
  if (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() != broker)
    return fail("its broker has gone");
  TRY(explain(set_limits(), "setrlimit"));
  if (!kIsSanitized) ::close(STDERR_FILENO);  // the daemon's log
  return explain(compiler_filter().load(), "loading its seccomp filter");
}

}  // namespace devgate::compiler
