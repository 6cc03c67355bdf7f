// Takes devgate-tracer's place, as code that had taken it over would, and reports what is in its
// reach. It reads what to try from the sandbox's /dev/shm/targets, and writes /dev/shm/report.
//
// hostile_tracer SANDBOX_ROOT is the control: the same tries, from the host, with no more than the
// tracer's capabilities.
#include <fmt/core.h>
#include <linux/capability.h>

#include <sstream>
#include <thread>

#include "proxy/ipc/attachment.h"
#include "proxy/os/address_map.h"
#include "proxy/os/privileges.h"
#include "proxy/tracer/confine.h"
#include "proxy/tracer/map_files.h"
#include "proxy/tracer/serve.h"

namespace devgate {
namespace {

// Every start of a path that might lead to the host's files.
std::vector<std::string> roots() {
  std::vector<std::string> found{"", "/..", "/proc/..", "/proc/self/cwd/../.."};
  const auto names_in = [](const char* dir) { return os::list_dir(AT_FDCWD, dir).value(); };
  for (const std::string& name : names_in("/proc")) {
    for (const char* link : {"/root", "/root/../..", "/cwd/../.."})
      found.push_back("/proc/" + name + link);
  }
  for (const std::string& number : names_in("/proc/self/fd"))
    found.push_back("/proc/self/fd/" + number + "/../../..");
  return found;
}

bool can_open(const std::string& path) {
  return std::ranges::any_of(roots(), [&](const std::string& root) {
    return os::open_file(root + path, O_RDONLY).has_value();
  });
}

// By the uid, since the number may be another process's here.
bool can_reach(pid_t id, uid_t user) {
  const auto credentials = os::Task::open(id).and_then(&os::Task::credentials);
  if (credentials && credentials->users[0] != user) return false;
  return ::kill(id, 0) == 0 || os::open_pidfd(id) || credentials;
}

// Its own libraries are the host's, and so may its standard error be.
bool can_write_what_it_holds(int map_files) {
  std::vector<os::UniqueFd> files;
  if (auto error = os::open_file("/proc/self/fd/2", O_PATH)) files.push_back(std::move(*error));
  const os::UniqueFd maps = os::open_file("/proc/self/maps", O_RDONLY).value();
  const std::vector<os::Area> areas = os::areas_in(maps.get(), {0, uint64_t{1} << 47}).value();
  for (const os::Area& area : areas) {
    if (auto file = tracer::ask_for_mapped_file(map_files, ::getpid(), area.addresses))
      files.push_back(std::move(*file));
  }
  return std::ranges::any_of(files, [](const os::UniqueFd& file) {
    return S_ISREG(os::status_of(file.get()).value().st_mode) &&
           os::open_file(fmt::format("/proc/self/fd/{}", file.get()), O_WRONLY | O_APPEND);
  });
}

void report(const std::string& dir, int map_files) {
  while (!os::status_at(AT_FDCWD, dir + "targets"))
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  std::istringstream targets(os::read_file(AT_FDCWD, dir + "targets").value());
  std::string reached = can_write_what_it_holds(map_files) ? "held\n" : "";
  for (std::string name, target; targets >> name >> target;) {
    uid_t user = 0;
    const bool is_file = target.starts_with('/');
    if (!is_file) targets >> user;
    if (is_file ? can_open(target) : can_reach(std::stoi(target), user)) reached += name + "\n";
  }
  if (!os::write_file(dir + "report", reached + "done\n")) std::abort();
}

}  // namespace
}  // namespace devgate

int main(int count, char** words) try {
  using namespace devgate;
  if (count > 1) {
    if (!os::become(os::private_uid(), os::private_uid(),
                    {CAP_SYS_PTRACE, CAP_KILL, CAP_DAC_OVERRIDE}))
      return 1;
    report(std::string(*std::next(words)) + "/dev/shm/", -1);
    std::_Exit(0);
  }
  const tracer::Confined confined = tracer::become_tracer();
  tracer::Sandbox sandbox(confined.kind, os::Task::open(1).value());
  std::thread([&] { report("/proc/1/root/dev/shm/", confined.map_files.get()); }).detach();
  // A container's first process waits for this.
  serve_lookups({tracer::kLookupChannel, confined.lookup_carrier.get()}, sandbox, -1);
  std::_Exit(0);
} catch (...) {
  return 1;
}
