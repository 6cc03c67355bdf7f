// without_call NAME COMMAND...: runs the command as on a kernel that lacks that system call.
#include <seccomp.h>
#include <unistd.h>

#include <cerrno>

int main(int count, char** words) {
  if (count < 3) return 2;
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  if (seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), seccomp_syscall_resolve_name(words[1]), 0) !=
          0 ||
      seccomp_load(filter) != 0) {
    return 2;
  }
  execv(words[2], &words[2]);
  return 2;
}
