// Checks the kernel's features, settings and limits.
#include <fmt/format.h>
#include <linux/capability.h>

#include <algorithm>
#include <array>

#include "drivers/discovery/discovery.h"
#include "policy/base/number.h"
#include "proxy/os/files.h"
#include "tools/devgate/doctor_checks.h"

namespace devgate::cli::doctor {
namespace {

std::string set_sysctl(std::string_view setting) {
  return fmt::format("run `sysctl -w {}`, and put that setting in /etc/sysctl.d", setting);
}

// Whether a root process that is started from this one would have the capability.
bool root_may_have(const Machine& machine, int capability) {
  constexpr std::string_view kHeading = "CapBnd:\t";
  const std::string status = machine.text("proc/self/status").value_or("");
  const size_t at = status.find(kHeading);
  if (at == std::string::npos) return false;
  const uint64_t set =
      leading_number<uint64_t>(status.substr(at + kHeading.size()), 16).value_or(0);
  return ((set >> capability) & 1U) != 0;
}

Finding check_features(const Machine& machine) {
  if (machine.kernel_features)
    return ok("kernel", "the kernel has every system call that devgate needs");
  return failure("kernel", machine.kernel_features.error().message,
                 "boot Linux 5.19 or later with those options, and run devgate outside any "
                 "seccomp filter that forbids them");
}

// Root is exempt from unprivileged_userns_clone and from AppArmor's restriction.
Finding check_user_namespaces(const Machine& machine) {
  const std::string check = "user-namespaces";
  const auto most = machine.number("proc/sys/user/max_user_namespaces");
  if (!most)
    return failure(check, "the kernel has no user namespaces", "boot a kernel with CONFIG_USER_NS");
  if (*most == 0) {
    return failure(check, "user.max_user_namespaces is 0",
                   set_sysctl("user.max_user_namespaces=16384"));
  }
  if (machine.number("proc/sys/kernel/unprivileged_userns_clone") == 0) {
    return warning(check,
                   "only root may make user namespaces, so a run without root needs the daemon",
                   set_sysctl("kernel.unprivileged_userns_clone=1"));
  }
  if (machine.number("proc/sys/kernel/apparmor_restrict_unprivileged_userns") == 1) {
    return warning(
        check, "AppArmor restricts user namespaces to programs whose profile allows them",
        "for runs without root, give devgate an AppArmor profile with the rule `userns,`");
  }
  return ok(check, "any user may make user namespaces");
}

// Below 3, Yama yields to CAP_SYS_PTRACE, which the tracer has over its sandbox.
Finding check_ptrace_scope(const Machine& machine) {
  const auto scope = machine.number("proc/sys/kernel/yama/ptrace_scope");
  if (!scope) return ok("ptrace-scope", "the kernel has no Yama");
  if (*scope < 3) return ok("ptrace-scope", fmt::format("kernel.yama.ptrace_scope is {}", *scope));
  return failure("ptrace-scope", "kernel.yama.ptrace_scope is 3, so no process may trace another",
                 "set it to 2 or less in /etc/sysctl.d and reboot: a running kernel keeps 3");
}

Finding check_capabilities(const Machine& machine) {
  constexpr std::array<std::pair<int, std::string_view>, 10> kNeeded{{
      {CAP_CHOWN, "CAP_CHOWN"},
      {CAP_DAC_OVERRIDE, "CAP_DAC_OVERRIDE"},
      {CAP_KILL, "CAP_KILL"},
      {CAP_SETGID, "CAP_SETGID"},
      {CAP_SETUID, "CAP_SETUID"},
      {CAP_SETPCAP, "CAP_SETPCAP"},
      {CAP_SYS_PTRACE, "CAP_SYS_PTRACE"},
      {CAP_SYS_ADMIN, "CAP_SYS_ADMIN"},
      {CAP_MKNOD, "CAP_MKNOD"},
      {CAP_CHECKPOINT_RESTORE, "CAP_CHECKPOINT_RESTORE"},
  }};
  std::vector<std::string_view> missing;
  for (const auto& [capability, name] : kNeeded) {
    if (!root_may_have(machine, capability)) missing.push_back(name);
  }
  if (missing.empty()) return ok("capabilities", "root has the capabilities that the broker needs");
  return {"capabilities", machine.user == 0 ? Level::kFailure : Level::kWarning,
          fmt::format("the bounding set lacks {}", fmt::join(missing, ", ")),
          "run devgate on the host, or give its container or service these capabilities"};
}

Finding check_cgroups(const Machine& machine) {
  const std::filesystem::path top = machine.root / "sys/fs/cgroup";
  // This answers for root, whoever asks: only a read-only mount or a missing file would stop root.
  const auto writable = [&](const char* file) {
    return ::access((top / file).c_str(), F_OK) == 0 &&
           (::access((top / file).c_str(), W_OK) == 0 || errno != EROFS);
  };
  if (writable("cgroup.subtree_control")) {
    const std::string controllers = machine.text("sys/fs/cgroup/cgroup.controllers").value_or("");
    if (controllers.find("memory") != std::string::npos) return ok("cgroups", "version 2");
    return warning("cgroups", "there is no memory controller, so a worker's memory has no limit",
                   "boot without cgroup_disable=memory, or delegate that controller");
  }
  if (writable("devices/tasks") && writable("memory/tasks")) return ok("cgroups", "version 1");
  return warning("cgroups", "no cgroups can be made to limit both a worker's devices and memory",
                 "mount cgroup2 read-write at /sys/fs/cgroup");
}

// A worker sets its own limit to its sandbox's quota, which is highest with all devices of a kind.
Finding check_memlock(const Machine& machine, const policy::Catalog& catalog) {
  if (root_may_have(machine, CAP_SYS_RESOURCE)) return ok("memlock", "root can raise the limit");
  const auto hardware = drivers::list_hardware(catalog, machine.root / "sys");
  uint64_t quota = 0;
  for (const policy::Policy& policy : catalog.policies()) {
    const std::string& module = policy.profile.match.module;
    std::error_code ignored;
    if (!module.empty() && !std::filesystem::exists(machine.root / "sys/module" / module, ignored))
      continue;  // its driver is not loaded, so the host has no such device
    const auto is_of_profile = [&](const auto& found) {
      return found.device.profile == policy.profile.name;
    };
    const auto devices = hardware ? std::ranges::count_if(*hardware, is_of_profile) : 0;
    const policy::Quota all =
        policy.quota.for_devices(devices > 1 ? static_cast<size_t>(devices) : 1);
    quota = std::max(quota, all.pinned_bytes);
  }
  if (machine.memlock_limit >= quota) return ok("memlock", "the limit covers every quota");
  return warning(
      "memlock",
      fmt::format("the hard limit is {} KiB and root cannot raise it, but hardware's pinned_bytes "
                  "quotas reach {} KiB",
                  machine.memlock_limit / 1024, quota / 1024),
      "give devgate CAP_SYS_RESOURCE or LimitMEMLOCK=infinity, or lower the quotas");
}

Finding check_nofile(const Machine& machine) {
  constexpr uint64_t kWanted = 4096;  // a worker holds several for each file, ring and event
  const std::string found = fmt::format("the hard limit is {}", machine.nofile_limit);
  if (machine.nofile_limit >= kWanted) return ok("nofile", found);
  return warning("nofile", found + ", so a busy sandbox's worker may run out of descriptors",
                 fmt::format("raise it to {} or more, with LimitNOFILE= or in "
                             "/etc/security/limits.conf",
                             kWanted));
}

Finding check_map_count(const Machine& machine) {
  constexpr uint64_t kWanted = 65530;  // the kernel's default; a worker uses half of it for DMA
  const uint64_t most = machine.number("proc/sys/vm/max_map_count").value_or(0);
  const std::string found = fmt::format("vm.max_map_count is {}", most);
  if (most >= kWanted) return ok("max-map-count", found);
  return warning("max-map-count", found + ", so DMA mappings may fail before their quota",
                 set_sysctl(fmt::format("vm.max_map_count={}", kWanted)));
}

}  // namespace

std::optional<std::string> Machine::text(const std::filesystem::path& file) const {
  auto content = os::read_file(AT_FDCWD, root / file);
  if (!content) return {};
  if (content->ends_with('\n')) content->pop_back();
  return std::move(*content);
}

std::optional<uint64_t> Machine::number(const std::filesystem::path& file) const {
  return leading_number<uint64_t>(text(file).value_or(""), 10);
}

Findings check_kernel(const Machine& machine) {
  return {check_features(machine), check_user_namespaces(machine), check_ptrace_scope(machine),
          check_capabilities(machine), check_cgroups(machine)};
}

Findings check_limits(const Machine& machine, const policy::Catalog& catalog) {
  return {check_memlock(machine, catalog), check_nofile(machine), check_map_count(machine)};
}

}  // namespace devgate::cli::doctor
