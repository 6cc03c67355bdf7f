#include "drivers/sysfs/sysfs_view.h"

#include <fmt/core.h>

namespace devgate::drivers {

namespace fs = std::filesystem;

void show_file(const fs::path& path, const std::string& text, Device& device) {
  device.sysfs.push_back({SysfsEntry::Type::kFile, path, text});
}

void show_link(const fs::path& path, const fs::path& target, Device& device) {
  device.sysfs.push_back({SysfsEntry::Type::kLink, path, target});
}

void show_class_device(const ClassDevice& entry, Device& device) {
  const DeviceNode& node = entry.node;
  const fs::path name = entry.dir.filename();
  const std::string numbers = fmt::format("{}:{}", node.major_number, node.minor_number);
  show_link(fs::path("class") / entry.device_class / name, entry.dir, device);
  show_link("dev" / number_path(node), entry.dir, device);
  if (node.block) show_link("block" / name, entry.dir, device);
  show_file(entry.dir / "dev", numbers + "\n", device);
  // libudev treats a directory as a device only if it has `subsystem` and `uevent`.
  show_link(entry.dir / "subsystem", fs::path("class") / entry.device_class, device);
  show_file(entry.dir / "uevent",
            fmt::format("MAJOR={}\nMINOR={}\nDEVNAME={}\n", node.major_number, node.minor_number,
                        fs::path(node.path).lexically_relative("/dev").native()),
            device);
}

void show_child(const fs::path& parent, const fs::path& dir, const std::string& device_class,
                Device& device) {
  show_link(fs::path("class") / device_class / dir.filename(), dir, device);
  show_link(dir / "device", parent, device);
  show_link(dir / "subsystem", fs::path("class") / device_class, device);
}

}  // namespace devgate::drivers
