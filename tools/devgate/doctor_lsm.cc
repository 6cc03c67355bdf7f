// Checks what AppArmor and SELinux would refuse.
#include <fmt/core.h>

#include "policy/base/text.h"
#include "tools/devgate/doctor_checks.h"

namespace devgate::cli::doctor {
namespace {

Finding check_apparmor(const Machine& machine) {
  const std::string check = "apparmor";
  if (machine.text("sys/module/apparmor/parameters/enabled") != "Y") return ok(check, "it is off");
  const std::string profile = machine.text("proc/self/attr/apparmor/current").value_or("");
  if (profile.ends_with("(enforce)") || profile.ends_with("(kill)")) {
    return warning(check,
                   fmt::format("devgate runs under the profile {}, which may refuse the mounts, "
                               "user namespaces and tracing that a sandbox needs",
                               printable(profile)),
                   "start devgate and devgated outside that profile, or give it "
                   "`flags=(unconfined)`");
  }
  // Only root may list the loaded profiles, so the profile's file stands for it.
  std::error_code ignored;
  const auto has = [&](const char* file) {
    return std::filesystem::exists(machine.root / "etc/apparmor.d" / file, ignored);
  };
  if (has("crun") && !has("disable/crun") && machine.find_program("crun") &&
      !machine.find_program("runc")) {
    return warning(check,
                   "crun has a profile, which it stacks on that of a container that asks for "
                   "no-new-privileges; such a container may lose its signals and its network",
                   "install runc, or leave that option out: devgate sets no_new_privs itself");
  }
  return ok(check, "it is on, and no profile is known to be in the way");
}

Finding check_selinux(const Machine& machine) {
  const std::string check = "selinux";
  const auto enforcing = machine.number("sys/fs/selinux/enforce");
  if (enforcing != 1) return ok(check, enforcing ? "it is permissive" : "it is off");
  if (machine.number("sys/fs/selinux/booleans/deny_ptrace") == 1) {
    return failure(check, "the boolean deny_ptrace is on, so no worker can read a sandbox's memory",
                   "run `setsebool -P deny_ptrace off`");
  }
  const auto unlabelled = [&](const std::filesystem::path& path, std::string_view type) {
    return warning(check,
                   fmt::format("it is enforcing and {} lacks the type {}, so a confined container "
                               "cannot reach its worker",
                               path.native(), type),
                   "install devgate's policy module, as containers.md in the manual says, or start "
                   "such containers with `--security-opt label=disable`");
  };
  const auto lacks = [&](const std::filesystem::path& path, std::string_view type) {
    return machine.selinux_label(path).value_or("").find(fmt::format(":{}:", type)) ==
           std::string::npos;
  };
  const std::filesystem::path daemon = machine.find_program("devgated").value_or("devgated");
  if (lacks(daemon, "devgate_exec_t")) return unlabelled(daemon, "devgate_exec_t");
  const std::filesystem::path& state = machine.state_dirs.at(0);
  if (machine.selinux_label(state) && lacks(state, "devgate_var_run_t"))
    return unlabelled(state, "devgate_var_run_t");
  return ok(check, "it is enforcing, and devgate's files have the types of its policy module");
}

}  // namespace

Findings check_security_modules(const Machine& machine) {
  return {check_apparmor(machine), check_selinux(machine)};
}

}  // namespace devgate::cli::doctor
