#include "proxy/ipc/sandbox_dir.h"

#include <linux/magic.h>
#include <sys/statfs.h>

#include <algorithm>

#include "policy/base/cast.h"
#include "proxy/ipc/stored_record.h"
#include "proxy/os/socket.h"

namespace devgate::ipc {
namespace {

namespace fs = std::filesystem;

bool is_node(const fs::file_status& status) {
  return fs::is_character_file(status) || fs::is_block_file(status);
}

// Returns whether a node lies below `dir`.
bool add_device_paths(const fs::path& view, const fs::path& dir, std::vector<std::string>& paths) {
  bool has_node = false;
  std::vector<std::string> own;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(view / dir.relative_path(), ignored)) {
    const fs::path path = dir / entry.path().filename();
    if (!entry.is_symlink(ignored) && entry.is_directory(ignored)) {
      has_node = add_device_paths(view, path, own) || has_node;
    } else if (fs::read_symlink(entry, ignored).is_relative() && is_node(entry.status(ignored))) {
      own.push_back(path);
      has_node = has_node || !entry.is_symlink(ignored);
    }
  }
  if (!has_node && !own.empty()) own = {dir};
  paths.insert(paths.end(), own.begin(), own.end());
  return has_node;
}

}  // namespace

std::optional<uint64_t> huge_page_size_at(const std::string& path) {
  struct statfs system{};
  if (::statfs(path.c_str(), &system) != 0 || system.f_type != HUGETLBFS_MAGIC) return std::nullopt;
  return system.f_bsize;
}

std::map<std::string, uint64_t> huge_page_mounts(const SandboxDir& dir) {
  std::map<std::string, uint64_t> mounts;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(dir.view() / "dev", ignored)) {
    const std::string path = "/dev" / entry.path().filename();
    if (path.starts_with(kHugePagesDir)) mounts[path] = huge_page_size_at(path).value_or(0);
  }
  return mounts;
}

std::vector<std::string> device_paths(const SandboxDir& dir) {
  std::vector<std::string> paths;
  add_device_paths(dir.view(), "/dev", paths);
  std::ranges::sort(paths);
  return paths;
}

Result<os::UniqueFd> connect_to_supervisor(const SandboxDir& dir) {
  auto supervisor = os::connect_to(dir.control_socket(), SOCK_SEQPACKET);
  if (!supervisor && supervisor.error() == Errno{EACCES}) {
    supervisor = os::connect_to(dir.peer_socket(), SOCK_SEQPACKET);
  }
  return explain(std::move(supervisor), "connecting to the sandbox's supervisor");
}

Result<SandboxRecord> read_record(const SandboxDir& dir) {
  auto stored = load_record(dir);
  if (!stored && !os::status_at(AT_FDCWD, dir.alive_lock()))
    return fail("its lease has ended, or " + dir.path.native() + " is out of reach");
  return TRY(std::move(stored)).record;
}

// The file is read and not mapped, since the untrusted worker writes it.
Counters read_counters(int file) {
  Counters counters;
  std::ignore = os::read_at(file, 0, bytes_of(counters));
  return counters;
}

}  // namespace devgate::ipc
