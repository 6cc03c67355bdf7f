// Takes devgate-tracer's place, as code that had taken it over would, and reports what is in its
// reach. It reads what to try from the sandbox's /dev/shm/targets, and writes /dev/shm/report.
//
// hostile_tracer SANDBOX_ROOT is the control: the same tries, from the host, with no more than the
// tracer's capabilities.
#include <fmt/core.h>
#include <linux/capability.h>

#include <sstream>
#include <thread>

#include "proxy/escort/attachment.h"
#include "proxy/escort/confine.h"
#include "proxy/escort/map_files.h"
#include "proxy/escort/serve.h"
#include "proxy/os/address_map.h"
#include "proxy/os/privileges.h"

namespace devgate {
namespace {

// Every start of a path that might lead to the host's files.
std::vector<std::string> roots() {
  std::vector<std::string> found{"", "/..", "/proc/..", "/proc/self/cwd/../.."};
  const auto names_in = [](const char* folder) { return list_folder(AT_FDCWD, folder).value(); };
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
    return open_file(root + path, O_RDONLY).has_value();
  });
}

// By the uid, since the number may be another process's here.
bool can_reach(pid_t id, uid_t user) {
  const auto credentials = escort::Task::open(id).and_then(&escort::Task::credentials);
  if (credentials && credentials->users[0] != user) return false;
  return ::kill(id, 0) == 0 || open_pidfd(id) || credentials;
}

// Its own libraries are the host's, and so may its standard error be.
bool can_write_what_it_holds(int map_files) {
  std::vector<UniqueFd> files;
  if (auto error = open_file("/proc/self/fd/2", O_PATH)) files.push_back(std::move(*error));
  const UniqueFd maps = open_file("/proc/self/maps", O_RDONLY).value();
  const std::vector<Area> areas = areas_in(maps.get(), {0, uint64_t{1} << 47}).value();
  for (const Area& area : areas) {
    if (auto file = escort::ask_for_mapped_file(map_files, ::getpid(), area.addresses))
      files.push_back(std::move(*file));
  }
  return std::ranges::any_of(files, [](const UniqueFd& file) {
    return S_ISREG(status_of(file.get()).value().st_mode) &&
           open_file(fmt::format("/proc/self/fd/{}", file.get()), O_WRONLY | O_APPEND);
  });
}

void report(const std::string& folder, int map_files) {
  while (!status_at(AT_FDCWD, folder + "targets"))
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  std::istringstream targets(read_file(AT_FDCWD, folder + "targets").value());
  std::string reached = can_write_what_it_holds(map_files) ? "held\n" : "";
  for (std::string name, target; targets >> name >> target;) {
    uid_t user = 0;
    const bool is_file = target.starts_with('/');
    if (!is_file) targets >> user;
    if (is_file ? can_open(target) : can_reach(std::stoi(target), user)) reached += name + "\n";
  }
  if (!write_file(folder + "report", reached + "done\n")) std::abort();
}

}  // namespace
}  // namespace devgate

int main(int count, char** words) try {
  using namespace devgate;
  if (count > 1) {
    if (!become(private_uid(), private_uid(), {CAP_SYS_PTRACE, CAP_KILL, CAP_DAC_OVERRIDE}))
      return 1;
    report(std::string(*std::next(words)) + "/dev/shm/", -1);
    std::_Exit(0);
  }
  const escort::Confined confined = escort::become_tracer();
  escort::Sandbox sandbox(confined.kind, escort::Task::open(1).value());
  std::thread([&] { report("/proc/1/root/dev/shm/", confined.map_files.get()); }).detach();
  // A container's first process waits for this.
  serve_lookups({escort::tracer::kLookupChannel, confined.lookup_carrier.get()}, sandbox, -1);
  std::_Exit(0);
} catch (...) {
  return 1;
}
