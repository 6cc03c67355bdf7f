#include "proxy/broker/kernel_features.h"

#include <linux/seccomp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <string>

namespace devgate::broker {
namespace {

// A call with bad arguments, and the errno with which only a kernel that has the feature answers.
struct Probe {
  const char* feature;
  long call;
  std::array<long, 4> args;
  int proof;
};

constexpr long kListener = SECCOMP_FILTER_FLAG_NEW_LISTENER;
constexpr long kKillable = SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;

constexpr std::array kProbes{
    Probe{"seccomp user notification (CONFIG_SECCOMP_FILTER)",
          SYS_seccomp,
          {SECCOMP_SET_MODE_FILTER, kListener},
          EFAULT},
    Probe{"SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV (Linux 5.19)",
          SYS_seccomp,
          {SECCOMP_SET_MODE_FILTER, kListener | kKillable},
          EFAULT},
    Probe{"kcmp (CONFIG_KCMP)", SYS_kcmp, {-1, -1}, ESRCH},
    Probe{"pidfd_open (Linux 5.3)", SYS_pidfd_open, {-1}, EINVAL},
    Probe{"pidfd_getfd (Linux 5.6)", SYS_pidfd_getfd, {-1}, EBADF},
    Probe{"openat2 (Linux 5.6)", SYS_openat2, {-1}, EINVAL},
    Probe{"close_range (Linux 5.9)", SYS_close_range, {1, 0}, EINVAL},
    Probe{"memfd_create (CONFIG_MEMFD_CREATE)", SYS_memfd_create, {0, -1}, EINVAL},
    Probe{"ptrace", SYS_ptrace, {-1, -1}, ESRCH},
};

}  // namespace

Result<> check_kernel_features() {
  std::string missing;
  for (const auto& [feature, call, args, proof] : kProbes) {
    if (::syscall(call, args[0], args[1], args[2], args[3]) == -1 && errno == proof) continue;
    missing += (missing.empty() ? "" : ", ") + std::string(feature);
  }
  if (missing.empty()) return {};
  return fail("this kernel lacks or forbids " + missing);
}

}  // namespace devgate::broker
