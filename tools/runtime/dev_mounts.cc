#include "tools/runtime/dev_mounts.h"

#include <algorithm>

#include "proxy/os/paths.h"

namespace devgate::runtime {
namespace {

namespace fs = std::filesystem;

bool is_containers_own(const Json& spec, const fs::path& ours) {
  const auto overlaps = [&](const fs::path& its) {
    return os::is_within(its, ours) || (its != "/dev" && os::is_within(ours, its));
  };
  return std::ranges::any_of(member(spec, "mounts"), overlaps, &destination_of) ||
         std::ranges::any_of(member(spec, "linux", "devices"),
                             [&](const Json& device) { return overlaps(text_of(device, "path")); });
}

}  // namespace

std::vector<std::string> ungranted_device_paths(const Json& spec, const ipc::SandboxDir& dir,
                                                const std::vector<std::string>& granted) {
  std::vector<std::string> paths = ipc::device_paths(dir);
  std::erase_if(paths, [&](const std::string& path) {
    return std::ranges::count(granted, path) > 0 || is_containers_own(spec, path);
  });
  return paths;
}

Json huge_page_mounts(const Json& spec, const ipc::SandboxDir& dir) {
  Json mounts = Json::array();
  // The kernel mounts no hugetlbfs for a user namespace.
  for (const Json& entry : member(spec, "linux", "namespaces")) {
    if (text_of(entry, "type") == "user") return mounts;
  }
  for (const auto& [place, page_size] : ipc::huge_page_mounts(dir)) {
    if (is_containers_own(spec, place)) continue;
    Json options{"nosuid", "nodev", "mode=1777"};
    if (page_size != 0) options.push_back("pagesize=" + std::to_string(page_size));
    mounts.push_back({{"destination", place},
                      {"type", "hugetlbfs"},
                      {"source", "hugetlbfs"},
                      {"options", options}});
  }
  return mounts;
}

}  // namespace devgate::runtime
