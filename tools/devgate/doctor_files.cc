// Checks devgate's own directories, programs and socket, and the daemon behind the socket.
#include <fmt/core.h>

#include <array>

#include "proxy/os/files.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"
#include "tools/devgate/doctor_checks.h"

namespace devgate::cli::doctor {
namespace {

namespace fs = std::filesystem;

constexpr std::array kHelpers{"devgate-compile",     "devgate-enter",         "devgate-escort",
                              "devgate-handover",    "devgate-init",          "devgate-launch",
                              "devgate-tracer",      "devgate-selftest",      "devgate-worker",
                              "libdevgate-admin.so", "libdevgate-preload.so", "libdevgate-sim.so"};

bool is_trusted(const Machine& machine, uid_t owner) { return owner == 0 || owner == machine.user; }

bool others_can_write(const struct stat& status) {
  return (status.st_mode & (S_IWGRP | S_IWOTH)) != 0;
}

// The first of `path` and its parent directories that another user could change.
std::optional<fs::path> find_exposed(const Machine& machine, const fs::path& path) {
  std::error_code ignored;
  for (fs::path part = fs::weakly_canonical(path, ignored); part.has_relative_path();
       part = part.parent_path()) {
    const auto status = os::status_at(AT_FDCWD, part);
    if (!status) continue;
    const bool sticky = S_ISDIR(status->st_mode) && (status->st_mode & S_ISVTX) != 0;
    if (!is_trusted(machine, status->st_uid) || (others_can_write(*status) && !sticky)) return part;
  }
  return {};
}

std::string ownership_remedy(const fs::path& path) {
  return fmt::format("run `chown root {0} && chmod go-w {0}`", path.native());
}

Finding check_state_dir(const Machine& machine, const fs::path& dir) {
  const std::string check = "state-folder";
  struct stat status{};
  if (::lstat(dir.c_str(), &status) != 0) {
    if (errno == ENOENT) return ok(check, dir.native() + " will be made when it is needed");
    return warning(check, dir.native() + ": " + describe(Errno{errno}), "check it as root");
  }
  if (!S_ISDIR(status.st_mode)) {
    return failure(check, dir.native() + " is not a directory", "remove it");
  }
  if (!is_trusted(machine, status.st_uid) || others_can_write(status)) {
    return failure(check, "another user can write to " + dir.native(),
                   "remove it while no sandbox runs, since what it holds cannot be trusted");
  }
  return ok(check, dir.native() + " can be written only by its owner");
}

// The daemon decides who may connect. This checks that no other user can replace the socket.
Finding check_socket(const Machine& machine) {
  const std::string& path = machine.socket.native();
  const auto status = os::status_at(AT_FDCWD, path);
  if (status && !S_ISSOCK(status->st_mode)) {
    return failure("socket", path + " is not a socket", "remove it, and restart devgated");
  }
  if (status && !is_trusted(machine, status->st_uid)) {
    return failure("socket", fmt::format("{} belongs to user {}", path, status->st_uid),
                   "remove it, and start devgated as root");
  }
  if (const auto exposed = find_exposed(machine, machine.socket.parent_path())) {
    return failure("socket",
                   fmt::format("another user can replace {} through {}", path, exposed->native()),
                   ownership_remedy(*exposed));
  }
  return ok("socket", "no other user can replace " + path);
}

Finding check_helpers(const Machine& machine) {
  std::optional<fs::path> exposed;
  for (const char* name : kHelpers) {
    const auto path = machine.find_helper(name);
    if (!path) return failure("helpers", path.error().message, "install devgate again");
    if (!exposed) exposed = find_exposed(machine, *path);
  }
  if (!exposed)
    return ok("helpers", "all helper programs are installed, and no other user can replace them");
  return warning(
      "helpers",
      fmt::format("another user can change {}, and so replace a program that devgate runs",
                  exposed->native()),
      ownership_remedy(*exposed));
}

}  // namespace

Findings check_permissions(const Machine& machine) {
  Findings findings;
  for (const fs::path& dir : machine.state_dirs) {
    findings.push_back(check_state_dir(machine, dir));
  }
  findings.push_back(check_socket(machine));
  findings.push_back(check_helpers(machine));
  return findings;
}

// An HTTP/2 server speaks first, which shows that it is alive without asking anything of it.
Finding check_daemon(const Machine& machine) {
  const std::string& path = machine.socket.native();
  const std::string restart = "run `systemctl restart devgated`, and see `journalctl -u devgated`";
  const auto connection = os::connect_to(path, SOCK_STREAM | SOCK_NONBLOCK);
  if (!connection && connection.error() == Errno{ENOENT}) {
    if (!machine.daemon_evidence.empty()) {
      return failure("daemon",
                     "there is no daemon at " + path + ", though " + machine.daemon_evidence,
                     restart);
    }
    return warning("daemon", "there is no daemon at " + path + "; containers and tenants need one",
                   "run `systemctl enable --now devgated`, or set DEVGATE_SOCKET");
  }
  Finding refused = warning("daemon", "this user may not use " + path,
                            "run as root, or ask root to map this user to a tenant");
  if (!connection && connection.error() == Errno{EACCES}) return refused;
  if (!connection) {
    return failure("daemon", fmt::format("{}: {}", path, describe(connection.error())), restart);
  }
  if (!os::wait_readable(connection->get(), machine.timeout)) {
    return failure("daemon", "devgated does not answer at " + path, restart);
  }
  char first = 0;
  if (::read(connection->get(), &first, 1) == 1) return ok("daemon", "devgated answers at " + path);
  if (machine.user != 0) return refused;
  return failure("daemon", "devgated closes the connection at " + path, restart);
}

}  // namespace devgate::cli::doctor
