#include "proxy/launch/bubblewrap.h"

#include <sched.h>
#include <sys/mount.h>

#include <sstream>

#include "proxy/escort/protocol.h"
#include "proxy/os/privileges.h"

namespace devgate {
namespace {

namespace fs = std::filesystem;

// The user cannot enter the sandbox's folder, so its view is put where they can, in a mount
// namespace of this process's own. /dev/shm will do, since the sandbox gets a fresh one.
Result<fs::path> stage_view(const fs::path& view) {
  const char* stage = "/dev/shm";
  TRY(explain(sys(::unshare(CLONE_NEWNS)), "making a mount namespace"));
  TRY(explain(sys(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr)),
              "mount --make-rprivate"));
  TRY(explain(sys(::mount(view.c_str(), stage, nullptr, MS_BIND, nullptr)), stage));
  TRY(explain(sys(::mount(nullptr, stage, nullptr,
                          MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NODEV | MS_NOSUID, nullptr)),
              "remounting nodev"));
  return stage;
}

// None unless the sandbox has modules to list.
SysResult<UniqueFd> make_lsmod(const SandboxFolder& folder) {
  if (!status_at(AT_FDCWD, folder.modules())) return UniqueFd();
  return memfd_holding(kLsmodScript);
}

std::string search_path(const Environment& environment) {
  if (environment.contains("PATH")) return environment.at("PATH");
  const char* inherited = ::secure_getenv("PATH");
  return inherited == nullptr || *inherited == '\0' ? "/bin:/usr/bin" : inherited;
}

std::vector<std::string> command_line(const fs::path& view, const std::string& live_folders,
                                      const Environment& environment, const LaunchOptions& options,
                                      InitDescriptors init, int lsmod) {
  std::vector<std::string> words;
  const auto add = [&](std::initializer_list<std::string> more) {
    words.insert(words.end(), more);
  };
  add({"bwrap", "--unshare-all", "--unshare-user", "--disable-userns", "--die-with-parent",
       "--new-session", "--as-pid-1"});
  add({"--ro-bind", "/", "/", "--proc", "/proc", "--perms", "1777", "--tmpfs", "/tmp"});
  for (const std::string part : {"/proc/devices", "/proc/driver"})
    add({"--ro-bind-try", view.native() + "/run" + part, part});
  // A read-only mount still lets connect through, so the host's /run is hidden.
  add({"--tmpfs", "/run", "--ro-bind", view / "run", "/run/devgate"});
  add({"--ro-bind", view / "dev", "/dev", "--dev", "/dev/.tty"});
  add({"--perms", "1777", "--tmpfs", "/dev/shm"});
  for (const std::string node : kHarmlessNodes) add({"--dev-bind", "/dev/" + node, "/dev/" + node});
  add({"--ro-bind", view / "sys", "/sys"});
  std::istringstream lines(live_folders);
  for (std::string path; std::getline(lines, path);) add({"--ro-bind-try", path, path});
  for (const std::string& path : options.readable) add({"--ro-bind", path, path});
  for (const std::string& path : options.writable) add({"--bind", path, path});
  if (options.network) {
    add({"--share-net"});
    std::error_code error;
    const std::string resolver = fs::canonical("/etc/resolv.conf", error);
    if (resolver.starts_with("/run/")) add({"--ro-bind", resolver, resolver});
  }
  for (const auto& [name, value] : environment) add({"--setenv", name, value});
  add({"--setenv", "DEVGATE_GATE_SOCKET", "/run/devgate/gate.sock", "--unsetenv",
       "DEVGATE_SOCKET"});
  add({"--setenv", "SYSTEMD_DEVICE_VERIFY_SYSFS", "0"});  // else libudev ignores our /sys
  if (options.quiet) add({"--setenv", escort::kQuietVariable, "1"});
  if (options.preload) {
    // A copy, since the user may have no path to it, and the view may be mounted noexec.
    const std::string library = "/run/libdevgate-preload.so";
    const char* others = ::secure_getenv("LD_PRELOAD");
    add({"--perms", "0555", "--ro-bind-data", std::to_string(init.preload), library});
    add({"--setenv", "LD_PRELOAD",
         others == nullptr ? library : std::string(others) + ":" + library});
  }
  if (lsmod >= 0) {
    add({"--perms", "0755", "--dir", "/run/devgate-bin"});
    add({"--perms", "0555", "--ro-bind-data", std::to_string(lsmod), "/run/devgate-bin/lsmod"});
    add({"--setenv", "PATH", "/run/devgate-bin:" + search_path(environment)});
  }
  // By descriptor, since the user may have no path to it.
  add({"--", "/proc/self/fd/" + std::to_string(init.program), std::to_string(init.channel),
       std::to_string(init.filter)});
  words.insert(words.end(), options.command.begin(), options.command.end());
  return words;
}

}  // namespace

Result<> become_bubblewrap(const SandboxFolder& folder, const LaunchOptions& options,
                           InitDescriptors init) {
  const std::string live_folders =
      TRY(explain(read_file(AT_FDCWD, folder.live_folders()), folder.live_folders().native()));
  const SandboxRecord record = TRY(read_record(folder));
  const UniqueFd lsmod = TRY(explain(make_lsmod(folder), "making lsmod"));
  // Out of the terminal's reach: the launcher passes its signals on.
  TRY(explain(sys(::setsid()), "setsid"));
  fs::path view = folder.view();
  if (options.user) {
    view = TRY(stage_view(view));
    // Before bubblewrap starts: under root, its --uid would still be the host's root.
    TRY(become(options.user->uid, options.user->gid, {}));
  }
  TRY(explain(pass_on_only({init.program, init.channel, init.filter, init.preload, lsmod.get()}),
              "close_range"));
  const Errno error =
      execute(command_line(view, live_folders, record.environment, options, init, lsmod.get()));
  return fail("bwrap: " + describe(error) + " (is bubblewrap installed?)");
}

}  // namespace devgate
