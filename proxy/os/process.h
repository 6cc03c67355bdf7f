// Starting, comparing and signalling processes.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <initializer_list>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "proxy/os/fd.h"

namespace devgate::os {

// The kernel's own errnos, which ask for a call to be restarted.
inline constexpr int kRestartSys = 512;
inline constexpr int kRestartNoHandler = 514;

struct Child {
  pid_t pid = 0;
  UniqueFd pidfd;
};

// The first number that `spawn` gives an inherited descriptor. The rest follow in order.
inline constexpr int kFirstInherited = 3;

// The child gets a new session, our standard error and `inherited`, and nothing else of ours.
SysResult<Child> spawn(const std::string& program, std::span<const int> inherited);

// A spawned program says on a channel that it is ready, or why it is not, and closes that channel.
void report_ready(int channel);
int report_failure(int channel, const Error& error);  // gives the exit code
Result<> await_ready(int channel, std::string_view who);

// Returns only on failure.
Errno execute(const std::vector<std::string>& command);

// As a shell reports it: the exit code, or 128 plus the signal.
int exit_code(int wait_status);
SysResult<int> wait_for_exit(pid_t child);

SysResult<UniqueFd> open_pidfd(pid_t pid);
SysResult<> signal_process(int pidfd, int number);
SysResult<UniqueFd> fetch_descriptor(int pidfd, int number);

SysResult<bool> same_address_space(pid_t a, pid_t b);
// Whether `number` in `task` is the file that was added to our `epoll` as `added_as`.
SysResult<bool> is_file_in_epoll(pid_t task, int number, int epoll, int added_as);

// Blocks the signals in this thread and those it starts, and gives a descriptor that reads them.
SysResult<UniqueFd> catch_signals(std::initializer_list<int> numbers);
// Discards the pending signals, and restores `mask`.
void stop_catching_signals(const sigset_t& mask);
struct CaughtSignal {
  int number = 0;
  bool from_terminal = false;
};
SysResult<CaughtSignal> next_signal(int signalfd);

// Runs `work` on a detached thread.
template <class Work>
SysResult<> start_thread(Work work) {
  try {
    std::thread(std::move(work)).detach();
  } catch (const std::system_error&) {
    return fail(ENOMEM);
  }
  return {};
}

// Threads that `work` starts take no signals.
template <class Work>
auto with_signals_blocked(const Work& work) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  auto result = work();
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return result;
}

// Opens /dev/null on any standard stream that is closed, or one of our own descriptors would
// take its place and be inherited.
void fill_standard_streams();

// The path of one of devgate's own programs.
Result<std::string> find_program(const std::string& name);

}  // namespace devgate::os
