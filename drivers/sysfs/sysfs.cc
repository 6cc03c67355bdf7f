#include "drivers/sysfs/sysfs.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "drivers/sysfs/udev.h"
#include "policy/base/number.h"

namespace devgate::drivers {

namespace fs = std::filesystem;

Sysfs::Sysfs(const fs::path& root) {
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

std::string Sysfs::first_bytes(const fs::path& file, size_t count) const {
  std::ifstream stream;
  stream.rdbuf()->pubsetbuf(nullptr, 0);
  stream.open(root_ / file);
  std::string bytes(count, '\0');
  stream.read(bytes.data(), static_cast<std::streamsize>(count));
  bytes.resize(static_cast<size_t>(stream.gcount()));
  return bytes;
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
  constexpr std::string_view kKey = "DEVNAME=";
  std::istringstream uevent(text(dir / "uevent").value_or(""));
  for (std::string line; std::getline(uevent, line);) {
    if (line.starts_with(kKey)) return "/dev/" + line.substr(kKey.size());
  }
  std::string name = dir.filename();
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
