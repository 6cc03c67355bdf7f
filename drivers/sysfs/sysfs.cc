#include "drivers/sysfs/sysfs.h"

#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>

#include "drivers/sysfs/udev.h"
#include "policy/base/extent.h"
#include "policy/base/number.h"

namespace devgate::drivers {

namespace fs = std::filesystem;

namespace {

std::string uevent_value(const std::string& uevent, const std::string& key) {
  std::istringstream lines(uevent);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(key + "=")) return line.substr(key.size() + 1);
  }
  return "";
}

// Any user can put a link in /dev/shm, and no other mount below /dev is udev's either.
bool is_udevs(const fs::path& dir, dev_t file_system) {
  struct stat status{};
  return dir.filename() != "char" && dir.filename() != "block" &&
         ::lstat(dir.c_str(), &status) == 0 && status.st_dev == file_system &&
         (status.st_mode & S_IWOTH) == 0 && (status.st_mode & S_IROTH) != 0;
}

}  // namespace

fs::path number_path(const DeviceNode& node) {
  return fmt::format("{}/{}:{}", node.block ? "block" : "char", node.major_number,
                     node.minor_number);
}

std::optional<DeviceNode> node_in_uevent(const std::string& uevent, bool block) {
  const std::string name = uevent_value(uevent, "DEVNAME");
  const auto major_number = whole_number<uint32_t>(uevent_value(uevent, "MAJOR"));
  const auto minor_number = whole_number<uint32_t>(uevent_value(uevent, "MINOR"));
  if (name.empty() || name.find("..") != std::string::npos || !major_number || !minor_number)
    return std::nullopt;
  return DeviceNode{"/dev/" + name, 0, block, *major_number, *minor_number};
}

Sysfs::Sysfs(const fs::path& root, Observer before_read) : before_read_(std::move(before_read)) {
  std::error_code error;
  root_ = fs::weakly_canonical(root, error);
}

std::optional<std::string> Sysfs::text(const fs::path& file) const {
  const std::ifstream stream(root_ / file);
  if (!stream) return std::nullopt;
  std::ostringstream content;
  content << stream.rdbuf();
  return content.str();
}

std::optional<std::string> Sysfs::first_bytes(const fs::path& file, size_t count) const {
  if (before_read_) before_read_(root_ / file);
  std::ifstream stream;
  stream.rdbuf()->pubsetbuf(nullptr, 0);
  stream.open(root_ / file);
  if (!stream) return std::nullopt;
  std::string bytes;
  std::array<char, kPageSize> block{};
  while (stream && bytes.size() < count) {
    stream.read(block.data(),
                static_cast<std::streamsize>(std::min(block.size(), count - bytes.size())));
    bytes.append(block.data(), static_cast<size_t>(stream.gcount()));
  }
  return stream.bad() ? std::nullopt : std::optional(std::move(bytes));
}

std::optional<std::string> Sysfs::line(const fs::path& file) const {
  const auto content = text(file);
  if (!content) return std::nullopt;
  return content->substr(0, content->find('\n'));
}

std::vector<std::string> Sysfs::list(const fs::path& dir) const {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(root_ / dir, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  std::ranges::sort(names);
  return names;
}

std::vector<Sysfs::Entry> Sysfs::entries(const fs::path& dir) const {
  struct statfs system{};
  const bool is_sysfs =
      ::statfs((root_ / dir).c_str(), &system) == 0 && system.f_type == SYSFS_MAGIC;
  std::vector<Entry> found;
  for (std::string& name : list(dir)) {
    struct stat status{};
    if (::lstat((root_ / dir / name).c_str(), &status) != 0) continue;
    fs::file_type type = fs::file_type::regular;
    if (S_ISDIR(status.st_mode)) type = fs::file_type::directory;
    if (S_ISLNK(status.st_mode)) type = fs::file_type::symlink;
    const auto size = static_cast<uint64_t>(status.st_size);
    const bool is_text = size == kPageSize;  // The kernel gives each text attribute that size.
    found.push_back(
        {std::move(name), type, status.st_mode & ACCESSPERMS, size, is_sysfs && !is_text});
  }
  return found;
}

std::optional<fs::path> Sysfs::target_of(const fs::path& link) const {
  std::error_code error;
  const fs::path text = fs::read_symlink(root_ / link, error);
  if (error) return std::nullopt;
  return text.is_absolute() ? text.lexically_relative(root_)
                            : (link.parent_path() / text).lexically_normal();
}

std::map<fs::path, fs::path> Sysfs::udev_links() const {
  const fs::path top = root_.parent_path();
  std::map<fs::path, fs::path> links;
  struct stat dev{};
  if (::stat((top / "dev").c_str(), &dev) != 0) return links;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(top / "dev", error), end; entry != end;
       entry.increment(error)) {
    if (entry->is_symlink(error)) {
      const fs::path link = "/" / entry->path().lexically_relative(top);
      links[link] = (link.parent_path() / fs::read_symlink(*entry, error)).lexically_normal();
    } else if (entry->is_directory(error) && !is_udevs(*entry, dev.st_dev)) {
      entry.disable_recursion_pending();
    }
  }
  return links;
}

std::optional<fs::path> Sysfs::resolve(const fs::path& link) const {
  std::error_code error;
  const fs::path target = fs::canonical(root_ / link, error);
  if (error) return std::nullopt;
  return target.lexically_relative(root_);
}

bool Sysfs::has(const fs::path& entry) const {
  std::error_code error;
  return fs::exists(fs::symlink_status(root_ / entry, error));
}

std::string Sysfs::identity(const std::vector<std::string>& entries) const {
  // The boot id is read once, since a later failed read would make every device look replaced.
  static const std::string boot = line("/proc/sys/kernel/random/boot_id").value_or("");
  std::string identity = boot;
  for (const std::string& entry : entries) {
    struct stat status{};
    identity +=
        fmt::format(" {}", ::lstat((root_ / entry).c_str(), &status) == 0 ? status.st_ino : 0);
  }
  return identity;
}

tl::unexpected<Error> Sysfs::malformed(const fs::path& entry, std::string_view how) const {
  return fail(fmt::format("{}: {}", (root_ / entry).native(), how));
}

std::string Sysfs::node_path(const fs::path& dir) const {
  std::string name = uevent_value(text(dir / "uevent").value_or(""), "DEVNAME");
  if (!name.empty()) return "/dev/" + name;
  name = dir.filename();
  std::ranges::replace(name, '!', '/');
  return "/dev/" + name;
}

Result<std::optional<ClassDevice>> Sysfs::find_node(const std::string& path) const {
  std::string in_dev = fs::path(path).lexically_relative("/dev");
  const std::string wanted = fmt::format("\nDEVNAME={}\n", in_dev);
  std::ranges::replace(in_dev, '/', '!');
  for (const std::string& name : list("class")) {
    auto dir = resolve(fs::path("class") / name / in_dev);
    if (!dir) dir = resolve(fs::path("class") / name / fs::path(path).filename());
    if (!dir || ("\n" + text(*dir / "uevent").value_or("")).find(wanted) == std::string::npos) {
      continue;
    }
    const std::string numbers = line(*dir / "dev").value_or("");
    const size_t colon = numbers.find(':');
    const auto major_number = whole_number<uint32_t>(numbers.substr(0, colon));
    const auto minor_number = whole_number<uint32_t>(numbers.substr(colon + 1));
    if (colon == std::string::npos || !major_number || !minor_number) {
      return malformed(*dir / "dev", "expected MAJOR:MINOR");
    }
    return ClassDevice{name, *dir, {path, 0, name == "block", *major_number, *minor_number}};
  }
  return std::nullopt;
}

Result<std::string> Sysfs::read_id(const fs::path& file) const {
  const std::string given = line(file).value_or("");
  const auto id =
      given.starts_with("0x") ? whole_number<uint16_t>(given.substr(2), 16) : std::nullopt;
  if (!id) return malformed(file, "expected a PCI ID such as 0x1234");
  return fmt::format("{:04x}", *id);
}

// Empty if there is no such link.
Result<std::string> Sysfs::read_link_name(const fs::path& link) const {
  if (!has(link)) return "";
  const auto target = resolve(link);
  if (!target || *target == link) return malformed(link, "expected a link that leads somewhere");
  return target->filename().native();
}

Result<PciFunction> Sysfs::read_function(const fs::path& link) const {
  const auto dir = resolve(link);
  if (!dir || *dir->begin() != "devices") {
    return malformed(link, "expected a link into the device tree");
  }
  PciFunction function{dir->filename(), *dir};
  function.id = TRY(read_id(*dir / "vendor"));
  function.id += ":" + TRY(read_id(*dir / "device"));
  function.driver = TRY(read_link_name(*dir / "driver"));
  function.iommu_group = TRY(read_link_name(*dir / "iommu_group"));
  if (!function.iommu_group.empty() && !whole_number<uint32_t>(function.iommu_group)) {
    return malformed(*dir / "iommu_group", "expected a link to a numbered group");
  }
  const auto numa_node = whole_number<int>(line(*dir / "numa_node").value_or("-1"));
  if (!numa_node) return malformed(*dir / "numa_node", "expected a number");
  function.numa_node = *numa_node;
  return function;
}

// libudev knows only the host's own tree.
Result<std::vector<std::string>> Sysfs::pci_addresses() const {
  if (root_ == "/sys") return udev_device_names("pci");
  return list("bus/pci/devices");
}

}  // namespace devgate::drivers
