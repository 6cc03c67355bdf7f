#include "tools/runtime/refusals.h"

#include <sys/sysmacros.h>

#include <array>

#include "drivers/api/node_path.h"
#include "proxy/os/privileges.h"

namespace devgate::runtime {
namespace {

namespace fs = std::filesystem;

// This is an allow list, so that a new capability, or another spelling of one, is refused.
constexpr std::array<std::string_view, 30> kHarmlessCapabilities{
    "AUDIT_CONTROL",   "AUDIT_READ",   "AUDIT_WRITE",  "BLOCK_SUSPEND",
    "CHOWN",           "DAC_OVERRIDE", "FOWNER",       "FSETID",
    "IPC_LOCK",        "IPC_OWNER",    "KILL",         "LEASE",
    "LINUX_IMMUTABLE", "MKNOD",        "NET_ADMIN",    "NET_BIND_SERVICE",
    "NET_BROADCAST",   "NET_RAW",      "SETFCAP",      "SETGID",
    "SETPCAP",         "SETUID",       "SYSLOG",       "SYS_CHROOT",
    "SYS_NICE",        "SYS_PACCT",    "SYS_RESOURCE", "SYS_TIME",
    "SYS_TTY_CONFIG",  "WAKE_ALARM"};

constexpr int64_t kAnyNumber = -1;

// An entry of linux.devices, or a rule of the device cgroup.
struct DeviceRange {
  std::string type;
  int64_t major_number = kAnyNumber;
  int64_t minor_number = kAnyNumber;

  static DeviceRange of(const Json& entry, int64_t absent) {
    return {text_of(entry, "type"), member_or(absent, entry, "major"),
            member_or(absent, entry, "minor")};
  }

  bool is_every_type() const { return type.empty() || type == "a"; }

  Result<> check_misses(const Host& host, const std::string& prefix) const {
    for (const drivers::DeviceNode& node : host.nodes) {
      if ((type == "b") == node.block && (major_number < 0 || major_number == node.major_number) &&
          (minor_number < 0 || minor_number == node.minor_number)) {
        return fail(prefix + node.path);
      }
    }
    return {};
  }
};

bool is_privileged(const Json& spec) {
  const Json& rules = member(spec, "linux", "resources", "devices");
  return text_of(spec, "annotations", "io.podman.annotations.privileged") == "TRUE" ||
         (lists(member(spec, "process", "capabilities", "bounding"), "CAP_SYS_ADMIN") &&
          !rules.empty() && member_or(false, rules.back(), "allow") &&
          DeviceRange::of(rules.back(), kAnyNumber).is_every_type());
}

Result<> check_own_namespace(const Json& spec, const std::string& type) {
  bool own = false;
  for (const Json& entry : member(spec, "linux", "namespaces")) {
    if (text_of(entry, "type") != type) continue;
    if (!text_of(entry, "path").empty()) return fail("it joins an existing " + type + " namespace");
    own = true;
  }
  if (!own) return fail("it has no " + type + " namespace of its own");
  return {};
}

// This is what stops the container's root from opening a node that it has made or brought, or
// reopening a helper thread's descriptor.
Result<> check_device_cgroup(const Json& rules, const Host& host) {
  const tl::unexpected<Error> open = fail("its device cgroup does not deny by default");
  Result<> verdict = open;
  for (const Json& rule : rules) {
    const DeviceRange range = DeviceRange::of(rule, kAnyNumber);
    const std::string access = text_of(rule, "access");
    if (!member_or(false, rule, "allow")) {
      if (range.is_every_type() && range.major_number < 0 && range.minor_number < 0 &&
          access == "rwm") {
        verdict = {};
      }
    } else if (range.is_every_type() || (access != "m" && range.major_number < 0)) {
      verdict = open;
    } else if (verdict && access != "m") {
      verdict = range.check_misses(host, "its device cgroup allows ");
    }
  }
  return verdict;
}

Result<> check_devices(const Json& devices, const Host& host) {
  const std::string prefix = "it is given the real node ";
  for (const Json& device : devices) {
    const std::string path = text_of(device, "path");
    for (const std::string& pattern : host.node_patterns) {
      if (drivers::matches_node_pattern(pattern, path)) return fail(prefix + path);
    }
    TRY(DeviceRange::of(device, 0).check_misses(host, prefix));
  }
  return {};
}

Result<> check_source(const fs::path& given, const Host& host) {
  std::error_code error;
  const fs::path source = fs::canonical(given, error);
  if (error) return fail("it mounts " + given.native() + ": " + error.message());
  const std::string prefix = "it mounts " + source.native() + ", which exposes ";
  for (const ProtectedPath& kept : host.kept) {
    if (os::is_within(kept.path, source) ||
        (kept.with_contents && os::is_within(source, kept.path))) {
      return fail(prefix + kept.what);
    }
  }
  const struct stat status = TRY(explain(os::status_at(AT_FDCWD, source), source.native()));
  if (!S_ISCHR(status.st_mode) && !S_ISBLK(status.st_mode)) return {};
  return DeviceRange{S_ISBLK(status.st_mode) ? "b" : "c", major(status.st_rdev),
                     minor(status.st_rdev)}
      .check_misses(host, prefix + "the real node ");
}

Result<> check_mount(const Json& mount, const fs::path& bundle, const Host& host) {
  const std::string source = text_of(mount, "source");
  if (is_bind(mount)) return check_source(bundle / source, host);
  const std::string type = text_of(mount, "type");
  const fs::path destination = destination_of(mount);
  if (type == "devtmpfs" || type == "debugfs" || type == "tracefs" ||
      (type == "sysfs" && destination != "/sys") || (type == "proc" && destination != "/proc")) {
    return fail("it mounts " + type + " at " + destination.native());
  }
  if (type.starts_with("cgroup") && !is_read_only(mount)) {
    return fail("its cgroups are writable, so it could leave its device cgroup");
  }
  return source.starts_with('/') ? check_source(source, host) : Result<>();
}

// With these, a runtime swaps the seccomp profile, the device rules, or the program itself.
Result<> check_annotations(const Json& annotations) {
  for (const auto& annotation : annotations.items()) {
    const std::string& key = annotation.key();
    if ((key.starts_with("run.oci.") && key != "run.oci.keep_original_groups") ||
        key.starts_with("org.systemd.property.Device") || key.starts_with("module.wasm.")) {
      return fail("the annotation " + key + " changes how the runtime confines it");
    }
  }
  return {};
}

}  // namespace

Result<> check_capability(const std::string& name) {
  constexpr std::string_view kPrefix = "CAP_";
  if (name.starts_with(kPrefix) &&
      std::ranges::count(kHarmlessCapabilities, name.substr(kPrefix.size())) > 0) {
    return {};
  }
  return fail("it has the capability " + name);
}

Result<> check_process(const Json& process) {
  if (member(process, "args").empty()) return fail("it has no command");
  if (const int64_t uid = member_or(int64_t{0}, process, "user", "uid");
      uid < 0 || uid >= os::kFirstPrivateUid) {
    return fail("its uid is among those reserved for devgate, from " +
                std::to_string(os::kFirstPrivateUid) + " up");
  }
  for (const Json& set : member(process, "capabilities")) {
    for (const Json& name : set) TRY(check_capability(name.get<std::string>()));
  }
  return {};
}

Result<> check_container(const Bundle& bundle, const Host& host) {
  const Json& spec = bundle.spec;
  if (is_privileged(spec)) return fail("it is privileged; run it without --privileged");
  TRY(check_process(member(spec, "process")));
  if (!member(spec, "process", "capabilities").is_object()) {
    return fail("it lists no capabilities, so a runtime may leave it all of them");
  }
  TRY(check_own_namespace(spec, "pid"));
  TRY(check_own_namespace(spec, "mount"));
  TRY(check_devices(member(spec, "linux", "devices"), host));
  TRY(check_device_cgroup(member(spec, "linux", "resources", "devices"), host));
  TRY(check_source(bundle.root(), host));
  for (const Json& mount : member(spec, "mounts")) TRY(check_mount(mount, bundle.dir, host));
  if (!lists(member(spec, "linux", "readonlyPaths"), "/proc/sys")) {
    return fail("its /proc/sys is writable, so its root could run programs on the host");
  }
  return check_annotations(member(spec, "annotations"));
}

}  // namespace devgate::runtime
