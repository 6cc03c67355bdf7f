#include "drivers/sysfs/view.h"

#include <fmt/core.h>

#include "drivers/sysfs/sysfs.h"

namespace devgate::drivers {

namespace fs = std::filesystem;

namespace {

std::string from_root(const fs::path& path) {
  return path.is_absolute() ? path.native() : "/sys/" + path.native();
}

}  // namespace

// Makes the parent directories, and follows any of them that is a link.
std::string View::make_place(const fs::path& path) {
  std::string place = from_root(path);
  const size_t slash = place.rfind('/');
  if (slash == 0) return place;
  auto parent = entries_.find(place.substr(0, slash));
  if (parent == entries_.end())
    parent = entries_.try_emplace(make_place(place.substr(0, slash))).first;
  const auto& [dir, entry] = *parent;
  return (entry.type == Type::kLink ? entry.content : dir) + place.substr(slash);
}

void View::add_dir(const fs::path& path) { entries_.try_emplace(make_place(path)); }

void View::add_live_dir(const fs::path& path) { entries_[make_place(path)] = {Type::kLiveDir}; }

void View::add_file(const fs::path& path, std::string content, uint32_t mode) {
  entries_[make_place(path)] = {Type::kFile, std::move(content), mode};
}

void View::withhold(const fs::path& path, uint32_t mode, uint64_t size) {
  entries_[make_place(path)] = {Type::kFile, "", mode & 0222U, size};
}

void View::add_link(const fs::path& path, const fs::path& target) {
  entries_[make_place(path)] = {Type::kLink, from_root(target)};
}

void View::add_node(const DeviceNode& node) {
  entries_[make_place(node.path)] = {.type = Type::kNode, .node = node};
  add_link("/dev" / number_path(node), node.path);
}

void View::add(std::span<const SysfsEntry> entries) {
  for (const auto& [type, path, content] : entries) {
    if (type == SysfsEntry::Type::kFile) add_file(path, content);
    if (type == SysfsEntry::Type::kLink) add_link(path, content);
    if (type == SysfsEntry::Type::kLiveDir) add_live_dir(path);
  }
}

const View::Entry* View::find(const fs::path& path) const {
  const auto found = entries_.find(from_root(path));
  return found == entries_.end() ? nullptr : &found->second;
}

std::vector<DeviceNode> View::described_nodes() const {
  std::vector<DeviceNode> nodes;
  for (auto at = entries_.lower_bound("/sys/dev/");
       at != entries_.end() && at->first.starts_with("/sys/dev/"); ++at) {
    const Entry* uevent = find(at->second.content + "/uevent");
    if (uevent == nullptr) continue;
    if (auto node = node_in_uevent(uevent->content, at->first.starts_with("/sys/dev/block/")))
      nodes.push_back(std::move(*node));
  }
  return nodes;
}

View::Entries View::entries() const {
  Entries shown = entries_;
  const auto leads_nowhere = [&](const auto& named) {
    return named.second.type == Type::kLink && !entries_.contains(named.second.content);
  };
  std::erase_if(shown, leads_nowhere);
  return shown;
}

}  // namespace devgate::drivers
