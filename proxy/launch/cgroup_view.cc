#include "proxy/launch/cgroup_view.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <limits>
#include <set>
#include <sstream>

#include "policy/base/number.h"
#include "proxy/os/files.h"
#include "proxy/os/mounts.h"

namespace devgate::launch {
namespace {

namespace fs = std::filesystem;

using Texts = std::map<std::string, std::string>;

constexpr const char* kCgroupRoot = "/sys/fs/cgroup";

// The controllers that limit how much a program can use.
constexpr auto kControllers =
    std::to_array<std::string_view>({"cpu", "cpuacct", "cpuset", "hugetlb", "memory", "pids"});

// These change as the sandbox runs, so they are the kernel's own files.
constexpr auto kCounters = std::to_array<std::string_view>(
    {"cpu.stat", "memory.current", "memory.stat", "memory.swap.current", "pids.current"});

// The nearest cgroup that has one of these decides it.
constexpr auto kSettings = std::to_array<std::string_view>(
    {"cgroup.controllers", "cpu.shares", "cpu.weight", "cpuset.cpus", "cpuset.cpus.effective",
     "cpuset.effective_cpus", "cpuset.effective_mems", "cpuset.mems", "cpuset.mems.effective",
     "memory.swappiness", "memory.use_hierarchy"});

bool is_limit(std::string_view name) {
  return std::ranges::count(kControllers, name.substr(0, name.find('.'))) > 0 &&
         (name.ends_with(".max") || name.ends_with(".high") || name.ends_with("limit_in_bytes") ||
          name == "cpu.cfs_quota_us");
}

// A limit is a number, or a quota and its period. "max" and -1 are no limit.
double amount_of(const std::string& limit, const std::string& period) {
  const auto number = leading_number<uint64_t>(limit);
  if (!number) return std::numeric_limits<double>::infinity();
  const size_t space = limit.find(' ');
  const auto per =
      leading_number<uint64_t>(space == std::string::npos ? period : limit.substr(space + 1));
  return static_cast<double>(*number) / static_cast<double>(per.value_or(1));
}

struct Inherited {
  Texts files;
  std::map<std::string, double> tightest;
  std::set<std::string> from_above;  // the limits that are not the cgroup's own
};

void keep_if_tighter(const fs::path& file, bool is_above, Inherited& found) {
  const std::string name = file.filename();
  const auto limit = os::read_file(AT_FDCWD, file);
  if (!limit) return;
  const std::string period =
      name == "cpu.cfs_quota_us"
          ? os::read_file(AT_FDCWD, file.parent_path() / "cpu.cfs_period_us").value_or("")
          : "";
  const double amount = amount_of(*limit, period);
  if (found.tightest.contains(name) && found.tightest[name] <= amount) return;
  found.tightest[name] = amount;
  found.files[name] = *limit;
  if (!period.empty()) found.files["cpu.cfs_period_us"] = period;
  if (is_above && amount != std::numeric_limits<double>::infinity()) found.from_above.insert(name);
}

// Takes the tightest of each limit, from `own` up to `top`.
Inherited inherited_by(const fs::path& own, const fs::path& top) {
  Inherited found;
  for (fs::path dir = own;; dir = dir.parent_path()) {
    for (const std::string& name :
         os::list_dir(AT_FDCWD, dir).value_or(std::vector<std::string>())) {
      if (is_limit(name)) keep_if_tighter(dir / name, dir != own, found);
      if (std::ranges::count(kSettings, name) == 0 || found.files.contains(name)) continue;
      if (auto text = os::read_file(AT_FDCWD, dir / name)) found.files[name] = std::move(*text);
    }
    if (dir == top || !dir.has_relative_path()) return found;
  }
}

}  // namespace

// `controllers` is empty for the unified hierarchy.
void CgroupView::add_hierarchy(const std::string& controllers, const std::string& cgroup) {
  const fs::path top =
      controllers.empty() ? fs::path(kCgroupRoot) : kCgroupRoot / fs::path(controllers);
  fs::path own = cgroup == "/" ? top.native() : top.native() + cgroup;
  // A container with no cgroup namespace has only its own cgroup mounted.
  if (os::status_at(AT_FDCWD, own).map(&os::id_of) == fail(ENOENT)) own = top;
  const auto status = os::status_at(AT_FDCWD, own);
  if (!status || !os::status_at(AT_FDCWD, top / "cgroup.procs")) return;
  auto mount = os::clone_mounts(own, os::kReadOnlyMount);
  if (!mount) return;
  hierarchies_[top] = std::move(*mount);
  const Inherited inherited = inherited_by(own, top);
  // Version 1 is never taken for a leaf, since the workers of other sandboxes may yet be put below.
  const bool is_leaf = controllers.empty() && own != top && status->st_nlink == 2;
  // Some runtimes know version 2 only by statfs, so the kernel's directory is shown where it can
  // be. A copy can be mounted only on a file that is there.
  const auto has_file = [&](const std::string& name) {
    return os::status_at(AT_FDCWD, own / name).has_value();
  };
  if (is_leaf && std::ranges::all_of(inherited.from_above, has_file)) {
    for (const std::string& name : inherited.from_above)
      inherited_limits_[top / name] = inherited.files.at(name);
    return;
  }

  covered_ = true;
  for (const auto& [name, text] : inherited.files) copies_[top / name] = text;
  if (!is_leaf) return;  // Its counters would include its neighbours.
  for (const std::string_view name : kCounters) {
    if (auto file = os::clone_mounts(own / name, os::kReadOnlyMount))
      counters_[top / name] = std::move(*file);
  }
}

CgroupView CgroupView::of_this_process() {
  CgroupView view;
  std::istringstream lines(os::read_file(AT_FDCWD, "/proc/self/cgroup").value_or(""));
  // A line is ID:CONTROLLERS:PATH.
  for (std::string line; std::getline(lines, line);) {
    const size_t first = line.find(':') + 1;
    const size_t second = line.find(':', first);
    const std::string controllers = line.substr(first, second - first);
    const std::string cgroup = line.substr(second + 1);
    if ((cgroup + "/").find("/../") != std::string::npos) continue;  // outside our namespace
    bool wanted = controllers.empty();
    std::istringstream names(controllers);
    for (std::string name; std::getline(names, name, ',');) {
      if (std::ranges::count(kControllers, name) == 0) continue;
      wanted = true;
      if (name != controllers) view.links_[kCgroupRoot / fs::path(name)] = controllers;
    }
    if (wanted) view.add_hierarchy(controllers, cgroup);
  }
  return view;
}

SysResult<> CgroupView::attach() const {
  if (hierarchies_.empty()) return {};
  if (!hierarchies_.contains(kCgroupRoot) || !inherited_limits_.empty())
    TRY(os::attach_mount(TRY(os::make_mount("tmpfs", {})).get(), kCgroupRoot));
  // These are written beneath the kernel's directory, and then mounted on its files.
  Mounts limits;
  for (const auto& [path, text] : inherited_limits_) {
    TRY(os::write_file(path, text, O_CREAT));
    limits[path] = TRY(os::clone_mounts(path, os::kReadOnlyMount));
  }
  for (const auto& [place, mount] : hierarchies_) TRY(os::attach_mount(mount.get(), place));
  for (const auto& [place, mount] : limits) TRY(os::attach_mount(mount.get(), place));
  if (!covered_) return {};

  const os::UniqueFd cover = TRY(os::make_mount("tmpfs", {{"mode", "0755"}}));
  TRY(os::attach_mount(cover.get(), kCgroupRoot));
  for (const auto& [place, mount] : hierarchies_) TRY(os::make_dirs(place, 0755));
  for (const auto& [path, text] : copies_) TRY(os::write_file(path, text, O_CREAT));
  for (const auto& [path, target] : links_) TRY(os::make_link(path, target));
  for (const auto& [place, mount] : counters_) TRY(os::attach_mount(mount.get(), place));
  return os::make_read_only(cover.get());
}

}  // namespace devgate::launch
