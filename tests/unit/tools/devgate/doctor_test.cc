#include "proxy/os/files.h"
#include "proxy/os/socket.h"
#include "tests/unit/support/fake_sysfs.h"
#include "tools/devgate/doctor_checks.h"

namespace devgate::test {
namespace {

using cli::doctor::Finding;
using cli::doctor::Findings;
using cli::doctor::Level;

// A host on which every check passes, until a test spoils something.
class Patient {
 public:
  Patient() {
    fs::create_directory_symlink(sysfs.root(), root() / "sys");
    write("proc/self/status", "Name:\tdevgate\nCapBnd:\t000001ffffffffff");
    write("proc/sys/user/max_user_namespaces", "1000");
    write("proc/sys/kernel/yama/ptrace_scope", "2");
    write("proc/sys/vm/max_map_count", "65530");
    write("sys/fs/cgroup/cgroup.subtree_control", "");
    write("sys/fs/cgroup/cgroup.controllers", "cpu memory pids");
    write("sys/class/iommu/dmar0", "");
    sysfs.add_vfio("0000:00:09.0", "1ae0:0063");
    write("libexec/helper", "");
    make_dir("state");
    make_dir("run");
    machine = {.root = root(),
               .user = ::geteuid(),
               .memlock_limit = 8 << 20,
               .nofile_limit = 4096,
               .state_dirs = {root() / "state"},
               .socket = root() / "run/admin.sock",
               .search_path = "/nowhere:" + (root() / "bin").native(),
               .find_helper = [this](const std::string&) { return root() / "libexec/helper"; },
               .selinux_label = [this](const fs::path& path) { return labels[path]; }};
  }

  const fs::path& root() const { return dir_.path(); }

  void set_mode(const fs::path& file, mode_t mode) const {
    REQUIRE(::chmod((root() / file).c_str(), mode) == 0);
  }

  void make_dir(const fs::path& dir) const {
    fs::create_directories(root() / dir);
    set_mode(dir, 0755);
  }

  void write(const fs::path& file, std::string_view line, mode_t mode = 0644) const {
    make_dir(file.parent_path());
    std::ofstream(root() / file) << line << '\n';
    set_mode(file, mode);
  }

  void install(const std::string& command, const std::string& script) const {
    write("bin/" + command, "#!/bin/sh\n" + script, 0755);
  }

  // What is not ok, but for the daemon, as "level check: found".
  std::string complaints() const {
    std::string text;
    for (const Findings& findings :
         {check_kernel(machine), check_security_modules(machine), check_limits(machine, *catalog_),
          check_devices(machine, *catalog_), check_permissions(machine), check_programs(machine)}) {
      for (const Finding& finding : findings) text += complaint(finding);
    }
    return text;
  }

  static std::string complaint(const Finding& finding) {
    CHECK(finding.remedy.empty() == (finding.level == Level::kOk));
    if (finding.level == Level::kOk) return "";
    return fmt::format("{} {}: {}\n", finding.level == Level::kFailure ? "failure" : "warning",
                       finding.check, finding.found);
  }

  void expect(const std::string& start, const std::string& detail = "") const {
    const std::string text = complaints();
    INFO(text);
    CHECK(text.starts_with(start));
    CHECK(text.find(detail) != std::string::npos);
    CHECK(std::ranges::count(text, '\n') == 1);
  }

  Host sysfs;
  std::map<fs::path, std::optional<std::string>> labels;
  cli::doctor::Machine machine;

 private:
  TemporaryDir dir_;
  std::unique_ptr<const policy::Catalog> catalog_ = load(shipped());
};

TEST_CASE("Doctor: a healthy host has no complaint", "[doctor]") {
  CHECK(Patient().complaints().empty());
}

TEST_CASE("Doctor: each bad setting gives one finding", "[doctor]") {
  const auto [file, line, finding] = GENERATE(table<std::string, std::string, std::string>({
      {"proc/sys/user/max_user_namespaces", "0", "failure user-namespaces: user.max"},
      {"proc/sys/user/max_user_namespaces", "",
       "failure user-namespaces: the kernel has no user namespaces"},
      {"proc/sys/kernel/unprivileged_userns_clone", "0", "warning user-namespaces: only root"},
      {"proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1", "warning user-namespaces"},
      {"proc/sys/kernel/yama/ptrace_scope", "3", "failure ptrace-scope"},
      {"proc/sys/vm/max_map_count", "65529", "warning max-map-count"},
      {"proc/self/status", "CapBnd:\t000001fffeffffff", "warning memlock: the hard limit is 8192"},
      {"sys/fs/cgroup/cgroup.controllers", "cpu pids", "warning cgroups: there is no memory"},
      {"sys/module/vfio/parameters/enable_unsafe_noiommu_mode", "Y", "warning vfio: no-IOMMU"},
      {"sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts", "Y",
       "warning vfio: unsafe interrupts"},
      {"sys/kernel/iommu_groups/7/name", "vfio-noiommu", "warning devices: 0000:00:09.0: VFIO"},
      {"run/admin.sock", "", "failure socket"},
  }));
  const Patient patient;
  patient.write(file, line);
  patient.expect(finding);
}

TEST_CASE("Doctor: AppArmor", "[doctor]") {
  const Patient patient;
  patient.write("sys/module/apparmor/parameters/enabled", "Y");
  patient.write("proc/self/attr/apparmor/current", "unconfined");
  patient.write("etc/apparmor.d/crun", "");
  CHECK(patient.complaints().empty());
  SECTION("devgate is confined") {
    patient.write("proc/self/attr/apparmor/current", "jobs (enforce)");
    patient.expect("warning apparmor", "jobs (enforce)");
  }
  SECTION("crun's profile matters only if crun is the runtime") {
    patient.install("crun", "echo crun version 1.14");
    patient.expect("warning apparmor", "no-new-privileges");
    patient.install("runc", "echo runc version 1.2.0");
    CHECK(patient.complaints().empty());
  }
}

TEST_CASE("Doctor: SELinux", "[doctor]") {
  Patient patient;
  patient.install("devgated", "");
  patient.labels[patient.root() / "bin/devgated"] = "system_u:object_r:bin_t:s0";
  patient.labels[patient.root() / "state"] = "system_u:object_r:var_run_t:s0";
  patient.write("sys/fs/selinux/enforce", "0");
  CHECK(patient.complaints().empty());
  patient.write("sys/fs/selinux/enforce", "1");
  patient.expect("warning selinux", "devgated lacks the type devgate_exec_t");
  patient.labels[patient.root() / "bin/devgated"] = "system_u:object_r:devgate_exec_t:s0";
  patient.expect("warning selinux", "state lacks the type devgate_var_run_t");
  patient.labels[patient.root() / "state"] = "system_u:object_r:devgate_var_run_t:s0";
  CHECK(patient.complaints().empty());
  patient.write("sys/fs/selinux/booleans/deny_ptrace", "1 1");
  patient.expect("failure selinux", "deny_ptrace");
}

TEST_CASE("Doctor: the kernel and its limits", "[doctor]") {
  Patient patient;
  SECTION("a missing feature") {
    patient.machine.kernel_features = fail("this kernel lacks or forbids kcmp");
    patient.expect("failure kernel", "kcmp");
  }
  SECTION("a missing capability stops root alone") {
    patient.write("proc/self/status", "CapBnd:\t000001fffff7ffff");
    patient.expect(::geteuid() == 0 ? "failure" : "warning", "set lacks CAP_SYS_PTRACE\n");
  }
  SECTION("a high memlock limit needs no raising") {
    patient.write("proc/self/status", "CapBnd:\t000001fffeffffff");
    patient.machine.memlock_limit = uint64_t{16} << 30;
    CHECK(patient.complaints().empty());
  }
  SECTION("the memlock limit has to cover all devices of a kind") {
    patient.write("proc/self/status", "CapBnd:\t000001fffeffffff");
    patient.machine.memlock_limit = uint64_t{16} << 30;
    patient.sysfs.add_vfio("0000:00:0a.0", "1ae0:0063", 8);
    patient.expect("warning memlock", "quotas reach 33554432 KiB");
  }
  SECTION("few descriptors") {
    patient.machine.nofile_limit = 4095;
    patient.expect("warning nofile");
  }
  SECTION("cgroups of version 1 need both controllers") {
    fs::remove_all(patient.root() / "sys/fs/cgroup");
    patient.write("sys/fs/cgroup/devices/tasks", "");
    patient.expect("warning cgroups");
    patient.write("sys/fs/cgroup/memory/tasks", "");
    CHECK(patient.complaints().empty());
  }
}

TEST_CASE("Doctor: devices", "[doctor]") {
  const Patient patient;
  SECTION("no IOMMU") {
    fs::remove(patient.root() / "sys/class/iommu/dmar0");
    patient.expect("warning iommu");
  }
  SECTION("no VFIO") {
    fs::remove_all(patient.root() / "sys/bus/pci/drivers");
    fs::remove(patient.root() / "sys/bus/pci/devices/0000:00:09.0");
    patient.expect("warning vfio", "not loaded");
  }
  SECTION("a node that others can open") {
    patient.write("dev/vfio/vfio", "", 0666);
    CHECK(patient.complaints().empty());
    patient.write("dev/vfio/7", "", GENERATE(0660U, 0604U));
    patient.expect("warning nodes", "/dev/vfio/7");
    patient.set_mode("dev/vfio/7", 0600);
    CHECK(patient.complaints().empty() == (::geteuid() == 0));
  }
}

TEST_CASE("Doctor: permissions", "[doctor]") {
  Patient patient;
  SECTION("a shared state folder") {
    patient.set_mode("state", GENERATE(0775U, 01777U));
    patient.expect("failure state-folder", "another user");
  }
  SECTION("a link for a state folder") {
    fs::remove(patient.root() / "state");
    CHECK(patient.complaints().empty());
    fs::create_directory_symlink("run", patient.root() / "state");
    patient.expect("failure state-folder", "not a directory");
  }
  SECTION("a socket that others can replace") {
    patient.set_mode("run", 0777);
    patient.expect("failure socket", "another user");
  }
  SECTION("a helper that others can replace") {
    patient.set_mode(GENERATE("libexec", "libexec/helper"), 0775);
    patient.expect("warning helpers", "libexec");
  }
  SECTION("a missing helper") {
    patient.machine.find_helper = [](const std::string& name) {
      return fail(name + " is missing");
    };
    patient.expect("failure helpers", "is missing");
  }
}

TEST_CASE("Doctor: a daemon that is absent or mute or dead", "[doctor]") {
  Patient patient;
  patient.machine.timeout = std::chrono::milliseconds(1);
  const auto complaint = [&] { return Patient::complaint(check_daemon(patient.machine)); };
  CHECK(complaint().starts_with("warning daemon: there is no daemon"));
  patient.machine.daemon_evidence = "DEVGATE_SOCKET names it";
  CHECK(complaint().starts_with("failure daemon: there is no daemon"));
  os::UniqueFd listener = os::listen_at(patient.machine.socket, SOCK_STREAM, 0600).value();
  CHECK(complaint().starts_with("failure daemon: devgated does not answer"));
  listener = {};
  CHECK(complaint() ==
        "failure daemon: " + patient.machine.socket.native() + ": Connection refused\n");
}

TEST_CASE("Doctor: versions are compared by number", "[doctor]") {
  const auto [command, old, recent, finding] =
      GENERATE(table<std::string, std::string, std::string, std::string>({
          {"runc", "runc version 1.1.4+ds1", "runc version 1.1.12", "warning runc"},
          {"crun", "crun version 1.8", "crun version 1.21", "warning crun"},
          {"podman", "podman version 3.4.4", "podman version 4.3.1", "warning podman"},
          {"containerd", "containerd a.b/c 1.6.9~ds1", "containerd a.b/v2 v2.0.0 1f",
           "warning containerd"},
      }));
  const Patient patient;
  patient.install("crun", "echo crun version 1.8.1");
  patient.install(command, "echo '" + old + "'");
  patient.expect(finding, "too old");
  patient.install(command, "echo '" + recent + "'");
  CHECK(patient.complaints().empty());
}

TEST_CASE("Doctor: programs that are missing or broken", "[doctor]") {
  Patient patient;
  SECTION("an engine with no runtime") {
    patient.install("podman", "echo podman version 5.0.0");
    patient.expect("warning runc", "not on PATH");
  }
  SECTION("no version") {
    patient.install("crun", "echo error 2");
    patient.expect("warning crun", "does not report");
  }
  SECTION("no end") {
    patient.install("crun", "exec /bin/sleep 1000");
    patient.machine.timeout = std::chrono::milliseconds(1);
    patient.expect("warning crun", "timed out");
  }
}

}  // namespace
}  // namespace devgate::test
