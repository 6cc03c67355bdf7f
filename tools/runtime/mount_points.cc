#include "tools/runtime/mount_points.h"

#include <algorithm>
#include <deque>

#include "proxy/os/paths.h"

namespace devgate::runtime {
namespace {

namespace fs = std::filesystem;

// The container's tree as the runtime will build it. It reads links and types, and opens no file.
class MountTree {
 public:
  explicit MountTree(const fs::path& root) : mounts_{{"/", root, true}} {}

  void add(const Json& mount) {
    const std::optional<fs::path> place = resolve(destination_of(mount));
    if (!place) return;
    if (is_bind(mount)) {
      mounts_.push_back({*place, text_of(mount, "source"), false});
      return;
    }
    const bool is_copy = lists(member(mount, "options"), "tmpcopyup");
    mounts_.push_back({*place, is_copy ? on_host(*place) : fs::path(),
                       text_of(mount, "type") == "tmpfs" && !is_read_only(mount)});
  }

  // Follows links as the container would, so none leads out of its root. Fails on a loop.
  std::optional<fs::path> resolve(const fs::path& path) const {
    constexpr int kMaxLinks = 40;
    std::deque<fs::path> left(path.begin(), path.end());
    fs::path done = "/";
    for (int links = 0; !left.empty();) {
      const fs::path part = std::move(left.front());
      left.pop_front();
      if (part.empty() || part == ".") continue;
      const fs::path next = part == ".." ? done.parent_path() : done / part;
      if (type_of(next) != fs::file_type::symlink) {
        done = next;
        continue;
      }
      const auto target = os::read_link(AT_FDCWD, on_host(next));
      if (!target || ++links > kMaxLinks) return std::nullopt;
      const fs::path parts = *target;
      left.insert(left.begin(), parts.begin(), parts.end());
    }
    return done;
  }

  bool is_free(const fs::path& dir) const {
    const Mount& holder = holder_of(dir);
    const auto is_inside = [&](const Mount& mount) { return os::is_within(mount.place, dir); };
    if (!holder.is_private || std::ranges::any_of(mounts_, is_inside)) return false;
    fs::path found = dir;
    while (found != holder.place && type_of(found) == fs::file_type::not_found)
      found = found.parent_path();
    if (found != holder.place && type_of(found) != fs::file_type::directory) return false;
    // A runtime makes the root read-only last, so only the host's own mount of it can be in the
    // way.
    return &holder != &mounts_.front() || found == dir ||
           ::access(on_host(found).c_str(), W_OK) == 0;
  }

 private:
  struct Mount {
    fs::path place;
    fs::path content;         // on the host; empty if the mount starts with no files
    bool is_private = false;  // what is made there stays with the container
  };

  const Mount& holder_of(const fs::path& path) const {
    return *std::ranges::find_if(mounts_.rbegin(), mounts_.rend(), [&](const Mount& mount) {
      return os::is_within(path, mount.place);
    });
  }

  fs::path on_host(const fs::path& path) const {
    const Mount& holder = holder_of(path);
    return holder.content.empty() ? fs::path()
                                  : holder.content / path.lexically_relative(holder.place);
  }

  fs::file_type type_of(const fs::path& path) const {
    std::error_code absent;
    return fs::symlink_status(on_host(path), absent).type();
  }

  std::vector<Mount> mounts_;  // in the order in which they are made, from the root
};

}  // namespace

std::optional<fs::path> free_mount_point(const fs::path& dir, const fs::path& root,
                                         const Json& mounts) {
  MountTree tree(root);
  for (const Json& mount : mounts) tree.add(mount);
  const std::optional<fs::path> parent = tree.resolve(dir.parent_path());
  if (!parent || !tree.is_free(*parent / dir.filename())) return std::nullopt;
  return *parent / dir.filename();
}

}  // namespace devgate::runtime
