#include "tests/programs/memory/children.h"

#include <linux/sched.h>
#include <sched.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <array>

namespace sequences {
namespace {

using namespace workload;

[[noreturn]] void BeChild(const ChildWork& work) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // It may be waiting for a parent that crashes.
  _exit(Report(work));
}

pid_t Branch(long child, const ChildWork& work) {
  if (child == 0) BeChild(work);
  return static_cast<pid_t>(child);
}

pid_t Clone(int flags, const ChildWork& work) {
  static const auto stack = Map(64 * kPage);
  const auto enter = [](void* passed) -> int { BeChild(*static_cast<const ChildWork*>(passed)); };
  return clone(enter, std::to_address(stack.end()), flags | SIGCHLD, const_cast<ChildWork*>(&work));
}

}  // namespace

pid_t ByFork(const ChildWork& work) { return Branch(fork(), work); }

pid_t ByForkWithoutHandlers(const ChildWork& work) { return Branch(_Fork(), work); }

pid_t ByCloneOnNewStack(const ChildWork& work) { return Clone(0, work); }

pid_t BySysFork(const ChildWork& work) { return Branch(syscall(SYS_fork), work); }

pid_t BySysClone(const ChildWork& work) {
  return Branch(syscall(SYS_clone, SIGCHLD, nullptr, nullptr, nullptr, 0), work);
}

pid_t BySysClone3(const ChildWork& work) {
  clone_args arguments{};
  arguments.exit_signal = SIGCHLD;
  return Branch(syscall(SYS_clone3, &arguments, sizeof arguments), work);
}

pid_t ByVfork(const ChildWork& work) {
  const pid_t child = vfork();  // NOLINT(bugprone-unsafe-functions): it is under test.
  if (child == 0) BeChild(work);
  return child;
}

pid_t ByCloneSharingMemory(const ChildWork& work) { return Clone(CLONE_VM | CLONE_VFORK, work); }

// posix_spawn blocks every signal for a while. A SIGCHLD in that time would go to a sibling and cut
// its write short, natively too. So the child waits for the end of its input.
pid_t BySpawn(const ChildWork& /*ignored*/) {
  std::array<int, 2> ends{};
  const Fd write_end(pipe2(ends.data(), O_CLOEXEC) == 0 ? ends[1] : -1, "pipe2");
  const Fd read_end(ends[0], "pipe2");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, read_end.get(), STDIN_FILENO);
  std::string program = "/bin/cat";
  const std::array<char*, 2> words = {program.data(), nullptr};
  pid_t child = -1;
  const int error = posix_spawn(&child, program.c_str(), &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  errno = error;
  return child;
}

}  // namespace sequences
