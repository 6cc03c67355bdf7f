#include "proxy/os/privileges.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <string>

#include "proxy/os/files.h"

namespace devgate::os {

uid_t private_uid() { return kFirstPrivateUid + static_cast<uid_t>(::getpid()); }

bool is_host_root() {
  // The first user namespace maps every id. A kernel without user namespaces has no such file.
  const auto ids = read_file(AT_FDCWD, "/proc/self/uid_map");
  return ::geteuid() == 0 && (!ids || ids->find(" 4294967295") != std::string::npos);
}

namespace {

Result<> empty_bounding_set() {
  for (int bit = 0, held = 0; (held = ::prctl(PR_CAPBSET_READ, bit)) >= 0; ++bit) {
    if (held == 0) continue;
    TRY(explain(sys(::prctl(PR_CAPBSET_DROP, bit)), "emptying the bounding set (CAP_SETPCAP)"));
  }
  return {};
}

Result<> set_capabilities(std::initializer_list<int> capabilities) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  std::string kept;
  for (const int capability : capabilities) {
    auto& set = sets.at(static_cast<size_t>(CAP_TO_INDEX(capability)));
    set.permitted |= 1U << (capability % 32);
    set.effective = set.permitted;
    kept += " " + std::to_string(capability);
  }
  TRY(explain(sys(::syscall(SYS_capset, &header, sets.data())), "keeping capabilities" + kept));
  TRY(explain(sys(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)), "PR_SET_NO_NEW_PRIVS"));
  return {};
}

}  // namespace

Result<> become(uid_t uid, gid_t gid, std::initializer_list<int> capabilities) {
  TRY(explain(sys(::setgroups(0, nullptr)), "dropping groups"));
  return change_user(uid, gid, capabilities);
}

Result<> change_user(uid_t uid, gid_t gid, std::initializer_list<int> capabilities) {
  TRY(empty_bounding_set());
  TRY(explain(sys(::prctl(PR_SET_KEEPCAPS, 1)), "PR_SET_KEEPCAPS"));
  TRY(explain(sys(::setresgid(gid, gid, gid)), "taking gid " + std::to_string(gid)));
  TRY(explain(sys(::setresuid(uid, uid, uid)), "taking uid " + std::to_string(uid)));
  return set_capabilities(capabilities);
}

Result<> keep_only(std::initializer_list<int> capabilities) {
  TRY(empty_bounding_set());
  return set_capabilities(capabilities);
}

SysResult<> drop_capabilities() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  TRY(sys(::syscall(SYS_capset, &header, none.data())));
  return {};
}

SysResult<> close_all_but(const std::set<int>& kept) {
  unsigned first = STDERR_FILENO + 1;
  for (const int descriptor : kept) {
    const auto number = static_cast<unsigned>(descriptor);
    if (number > first) TRY(sys(::close_range(first, number - 1, 0)));
    first = std::max(first, number + 1);
  }
  TRY(sys(::close_range(first, ~0U, 0)));
  return {};
}

SysResult<> pass_on_only(std::initializer_list<int> kept) {
  TRY(sys(::close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC)));
  for (const int descriptor : kept)
    if (descriptor >= 0) TRY(sys(::fcntl(descriptor, F_SETFD, 0)));
  return {};
}

SysResult<> lower_limit(int resource, uint64_t soft, uint64_t hard) {
  rlimit limit{};
  TRY(sys(::getrlimit(resource, &limit)));
  limit = {std::min(soft, limit.rlim_max), std::min(hard, limit.rlim_max)};
  TRY(sys(::setrlimit(resource, &limit)));
  return {};
}

void raise_descriptor_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace devgate::os
