#include "proxy/os/process.h"

#include <linux/kcmp.h>
#include <spawn.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <filesystem>

#include "policy/base/cast.h"
#include "proxy/os/files.h"

namespace devgate::os {
namespace {

constexpr std::string_view kReady = "ready";

std::vector<char*> as_argv(const std::vector<std::string>& words) {
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (const std::string& word : words) argv.push_back(pointer_to<char>(address_of(word.c_str())));
  argv.push_back(nullptr);
  return argv;
}

// Only the sanitizers' variables are passed on, so that nothing else steers a privileged helper.
std::vector<std::string> helper_environment() {
  std::vector<std::string> kept;
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  for (const std::string name : {"ASAN_OPTIONS", "TSAN_OPTIONS", "UBSAN_OPTIONS"}) {
    if (const char* value = ::secure_getenv(name.c_str())) kept.push_back(name + "=" + value);
  }
#endif
  return kept;
}

}  // namespace

SysResult<Child> spawn(const std::string& program, std::span<const int> inherited) {
  const int first_free = kFirstInherited + static_cast<int>(inherited.size());
  std::vector<UniqueFd> copies;  // above the numbers they are going to, so none is overwritten
  for (const int descriptor : inherited) copies.push_back(TRY(duplicate(descriptor, first_free)));

  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  int error = ::posix_spawnattr_setsigmask(&attributes, &none);
  const auto keep_first = [&](int result) { error = error != 0 ? error : result; };
  keep_first(::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK));
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) {
    keep_first(::posix_spawn_file_actions_addopen(&actions, stream, "/dev/null", O_RDWR, 0));
  }
  for (int number = kFirstInherited; const UniqueFd& copy : copies) {
    keep_first(::posix_spawn_file_actions_adddup2(&actions, copy.get(), number++));
  }
  keep_first(::posix_spawn_file_actions_addclosefrom_np(&actions, first_free));
  keep_first(::posix_spawn_file_actions_addchdir_np(&actions, "/"));

  Child child;
  const std::vector<std::string> command{program};
  const std::vector<std::string> environment = helper_environment();
  if (error == 0) {
    error = ::posix_spawn(&child.pid, program.c_str(), &actions, &attributes,
                          as_argv(command).data(), as_argv(environment).data());
  }
  ::posix_spawn_file_actions_destroy(&actions);
  ::posix_spawnattr_destroy(&attributes);
  if (error != 0) return fail(error);
  child.pidfd = TRY(open_pidfd(child.pid));
  return child;
}

void report_ready(int channel) { std::ignore = write_all(UniqueFd(channel).get(), kReady); }

int report_failure(int channel, const Error& error) {
  std::ignore = write_all(channel, error.message);
  return EXIT_FAILURE;
}

Result<> await_ready(int channel, std::string_view who) {
  const std::string said = TRY(explain(read_all(channel), who));
  if (said == kReady) return {};
  return fail(std::string(who) + " did not start: " + (said.empty() ? "it crashed" : said));
}

Errno execute(const std::vector<std::string>& command) {
  ::execvp(command.at(0).c_str(), as_argv(command).data());
  return Errno{errno};
}

int exit_code(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

SysResult<int> wait_for_exit(pid_t child) {
  int status = 0;
  TRY(sys(TEMP_FAILURE_RETRY(::waitpid(child, &status, 0))));
  return exit_code(status);
}

SysResult<UniqueFd> open_pidfd(pid_t pid) { return sys_fd(::syscall(SYS_pidfd_open, pid, 0)); }

SysResult<> signal_process(int pidfd, int number) {
  TRY(sys(::syscall(SYS_pidfd_send_signal, pidfd, number, nullptr, 0)));
  return {};
}

SysResult<UniqueFd> fetch_descriptor(int pidfd, int number) {
  return sys_fd(::syscall(SYS_pidfd_getfd, pidfd, number, 0));
}

SysResult<bool> same_address_space(pid_t a, pid_t b) {
  return TRY(sys(::syscall(SYS_kcmp, a, b, long{KCMP_VM}, 0L, 0L))) == 0;
}

SysResult<bool> is_file_in_epoll(pid_t task, int number, int epoll, int added_as) {
  static const pid_t self = ::getpid();
  const kcmp_epoll_slot slot{static_cast<uint32_t>(epoll), static_cast<uint32_t>(added_as), 0};
  return TRY(sys(::syscall(SYS_kcmp, task, self, long{KCMP_EPOLL_TFD}, long{number}, &slot))) == 0;
}

SysResult<UniqueFd> catch_signals(std::initializer_list<int> numbers) {
  sigset_t set;
  sigemptyset(&set);
  for (const int number : numbers) sigaddset(&set, number);
  if (const int error = ::pthread_sigmask(SIG_BLOCK, &set, nullptr); error != 0) return fail(error);
  return sys_fd(::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK));
}

void stop_catching_signals(const sigset_t& mask) {
  sigset_t blocked;
  ::pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
  for (const timespec at_once{}; ::sigtimedwait(&blocked, nullptr, &at_once) > 0;) {
  }
  ::pthread_sigmask(SIG_SETMASK, &mask, nullptr);
}

SysResult<CaughtSignal> next_signal(int signalfd) {
  signalfd_siginfo info{};
  TRY(sys(::read(signalfd, &info, sizeof(info))));
  return CaughtSignal{static_cast<int>(info.ssi_signo), info.ssi_code == SI_KERNEL};
}

void fill_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) == -1 && ::open("/dev/null", O_RDWR) != stream) std::abort();
  }
}

Result<std::string> find_program(const std::string& name) {
  const std::filesystem::path self =
      TRY(explain(read_link(AT_FDCWD, "/proc/self/exe"), "/proc/self/exe"));
  const auto dir = self.parent_path();
  const int use = name.ends_with(".so") ? R_OK : X_OK;  // packages' libraries have mode 0644
  // The program is where a build tree has it, or in libexec once installed.
  for (const auto& path :
       {dir / name, dir / "../client/preload" / name, dir / "../libexec/devgate" / name}) {
    if (::access(path.c_str(), use) == 0) return path.lexically_normal();
  }
  return fail(name + " is missing: it belongs in ../libexec/devgate or beside " + self.native());
}

}  // namespace devgate::os
