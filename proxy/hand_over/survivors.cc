#include "proxy/hand_over/survivors.h"

#include <fmt/core.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "drivers/api/node_path.h"
#include "policy/base/cast.h"
#include "proxy/os/files.h"
#include "proxy/os/privileges.h"

namespace devgate::hand_over {
namespace {

using Names = std::vector<std::string>;

std::vector<drivers::DeviceNode> own_nodes(const drivers::Device& device,
                                           const policy::Profile& profile) {
  std::vector<drivers::DeviceNode> nodes = device.nodes;
  // If a device has numbered nodes, its other nodes are shared, and other sandboxes may hold them.
  if (std::ranges::none_of(profile.nodes, &drivers::is_per_device)) return nodes;
  std::erase_if(nodes, [&](const drivers::DeviceNode& node) {
    return std::ranges::count(profile.nodes, node.path, &policy::Node::path) > 0;
  });
  return nodes;
}

// A process that has just exited holds nothing. Any other error might hide a survivor.
template <class T>
bool is_gone(const SysResult<T>& found) {
  return !found && (found.error() == Errno{ENOENT} || found.error() == Errno{ESRCH});
}

template <class T>
SysResult<T> or_nothing(SysResult<T> found) {
  if (is_gone(found)) return T{};
  return found;
}

// A private uid is the base of the range plus a pid.
bool is_private_uid(uint64_t uid) {
  constexpr uint64_t kMaxPid = uint64_t{1} << 22;
  const uint64_t lowest = os::private_uid() - static_cast<uid_t>(::getpid());
  return uid > lowest && uid <= lowest + kMaxPid;
}

// A worker opens nodes that it made itself, so the owner distinguishes them from the host's nodes.
struct SearchTarget {
  std::vector<drivers::DeviceNode> nodes;
  bool workers_only = false;
};

// The name is compared first, since a stat could hang on someone's network file system.
SysResult<bool> leads_to_any(const std::string& link, const SearchTarget& target) {
  const auto named = os::read_link(AT_FDCWD, link);
  if (!named && named.error() == Errno{ENAMETOOLONG}) return false;  // anyone can make such a file
  const std::string path = TRY(or_nothing(named));
  for (const drivers::DeviceNode& node : target.nodes) {
    if (path != node.path && path != node.path + " (deleted)") continue;
    const struct stat status = TRY(or_nothing(os::status_at(AT_FDCWD, link)));
    if ((status.st_mode & S_IFMT) == (node.block ? S_IFBLK : S_IFCHR) &&
        status.st_rdev == makedev(node.major_number, node.minor_number) &&
        (!target.workers_only || is_private_uid(status.st_uid))) {
      return true;
    }
  }
  return false;
}

// The directory holds links to files, as fd/ and map_files/ do.
SysResult<bool> links_to_any(const std::string& dir, const SearchTarget& target) {
  for (const std::string& entry : TRY(or_nothing(os::list_dir(AT_FDCWD, dir)))) {
    if (TRY(leads_to_any(fmt::format("{}/{}", dir, entry), target))) return true;
  }
  return false;
}

// The file is read in blocks, since a process can make its maps as long as it likes.
SysResult<bool> names_any(const std::string& maps, std::span<const drivers::DeviceNode> nodes) {
  const os::UniqueFd file = TRY(os::open_file(maps, O_RDONLY));
  std::string block(size_t{64} << 10, '\0');
  std::string text;
  for (uint64_t offset = 0;;) {
    const size_t length = TRY(os::read_at(file.get(), offset, writable_text_bytes(block)));
    if (length == 0) return false;
    offset += length;
    text.erase(0, text.size() - std::min<size_t>(text.size(), PATH_MAX)).append(block, 0, length);
    for (const drivers::DeviceNode& node : nodes) {
      if (text.find(" " + node.path) != std::string::npos) return true;
    }
  }
}

// Reading maps first avoids a look at each mapping, for nearly every process.
SysResult<bool> maps_any(const std::string& process, const SearchTarget& target) {
  if (!TRY(or_nothing(names_any(process + "/maps", target.nodes)))) return false;
  return links_to_any(process + "/map_files", target);
}

// If the regions are on a descriptor that an ioctl returns, the driver itself reports survivors.
bool nodes_can_be_mapped(const policy::Profile& profile) {
  return profile.regions.empty() ||
         std::ranges::any_of(profile.regions, [&](const policy::Region& region) {
           return std::ranges::count(profile.nodes, region.on, &policy::Node::descriptor) > 0;
         });
}

// A task that even root may not inspect has rights that no sandbox has, so it is skipped.
bool can_be_searched(const std::string& task) {
  const auto program = os::read_link(AT_FDCWD, "/proc/" + task + "/exe");
  return program || !(is_gone(program) || program.error() == Errno{EACCES});
}

// /proc shows nothing for a main thread that has exited, even if its siblings live on.
std::string dir_of_live_thread(const std::string& process) {
  if (can_be_searched(process)) return "/proc/" + process;
  for (const std::string& task :
       os::list_dir(AT_FDCWD, "/proc/" + process + "/task").value_or(Names())) {
    if (can_be_searched(task)) return "/proc/" + task;
  }
  return "";
}

// An executor has its worker's uid, whatever its process name is.
SysResult<bool> is_worker_or_executor(const std::string& process) {
  constexpr std::string_view kUidLine = "\nUid:";
  const std::string status = TRY(or_nothing(os::read_file(AT_FDCWD, process + "/status")));
  if (status.starts_with("Name:\tdevgate-worker\n")) return true;
  const size_t line = status.find(kUidLine);
  if (line == std::string::npos) return false;
  return is_private_uid(std::strtoull(&status[line + kUidLine.size()], nullptr, 10));
}

}  // namespace

Result<> check_no_survivors(const drivers::Device& device, const policy::Profile& profile) {
  const SearchTarget target{own_nodes(device, profile), profile.hand_over.shared_with_host};
  for (const std::string& process : TRY(explain(os::list_dir(AT_FDCWD, "/proc"), "/proc"))) {
    if (process.find_first_not_of("0123456789") != std::string::npos) continue;
    const std::string dir = dir_of_live_thread(process);
    if (dir.empty()) continue;
    if (nodes_can_be_mapped(profile) && TRY(explain(maps_any(dir, target), dir))) {
      return fail(fmt::format("a mapping of it survives in process {}", process));
    }
    if (TRY(explain(is_worker_or_executor(dir), dir)) &&
        TRY(explain(links_to_any(dir + "/fd", target), dir))) {
      return fail(fmt::format("a descriptor of it survives in process {}", process));
    }
  }
  return {};
}

}  // namespace devgate::hand_over
