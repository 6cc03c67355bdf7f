#include "drivers/sysfs/mirror.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <set>
#include <sstream>

namespace devgate::drivers {

namespace fs = std::filesystem;

namespace {

// Any user may read this much of a PCI function's configuration space.
constexpr size_t kConfigHeaderBytes = 64;
constexpr size_t kLongestAttribute = 64 << 10;

// These say what a device is and where, and nothing of who uses it.
constexpr auto kIdentity = std::to_array<std::string_view>({"class",
                                                            "config",
                                                            "cpuaffinity",
                                                            "cpulistaffinity",
                                                            "current_link_speed",
                                                            "current_link_width",
                                                            "dev",
                                                            "device",
                                                            "enable",
                                                            "irq",
                                                            "local_cpulist",
                                                            "local_cpus",
                                                            "max_link_speed",
                                                            "max_link_width",
                                                            "modalias",
                                                            "numa_node",
                                                            "resource",
                                                            "revision",
                                                            "secondary_bus_number",
                                                            "subordinate_bus_number",
                                                            "subsystem_device",
                                                            "subsystem_vendor",
                                                            "uevent",
                                                            "vendor"});

constexpr auto kNeverRead = std::to_array<std::string_view>({
    "eeprom", "nvmem", "rom", "vpd",  // These are binary, even if they are a page long.
    "backing_file",                   // It is a path of the host's, or of the last tenant's.
    "date", "since_epoch", "time",    // A copy of a clock would be wrong.
    "pcie_bw",                        // The read samples the link for a second.
});

// Gives "renderD" for renderD128.
std::string stem_of(const fs::path& dir) {
  const std::string name = dir.filename();
  return name.substr(0, name.find_first_of("0123456789.!"));
}

// A sensor's reading is a query to the hardware, and its copy would soon be wrong.
bool is_reading(const fs::path& file) {
  const std::string name = file.filename();
  const bool is_fan_speed = name.starts_with("pwm") && name.find('_') == std::string::npos;
  return stem_of(file.parent_path()) == "hwmon" &&
         (name.ends_with("_input") || name.ends_with("_average") || is_fan_speed);
}

bool anyone_may_read(const Sysfs::Entry& entry) { return (entry.mode & S_IROTH) != 0; }

// How much of a device's directory is shown.
enum class Detail : uint8_t {
  kIdentityAlone,
  kIdentityWithChildren,  // and the identity of each class device below it
  kWhole,
};

class Mirror {
 public:
  Mirror(const Sysfs& host, const LeasedHardware& device, View& view)
      : host_(host), device_(device), view_(view) {}

  void show() {
    const Detail own = device_.shared ? Detail::kIdentityWithChildren : Detail::kWhole;
    names_.insert(device_.match.module);
    for (const fs::path& dir : device_.functions) {
      show_device(dir, own);
      show_ancestors(dir);
      show_physical_function(dir);
    }
    for (const auto& [dir, is_own] : device_.nodes) {
      show_device(dir, is_own ? own : Detail::kIdentityAlone);
      names_.insert({stem_of(dir), name_of(dir / "subsystem")});
      if (is_own && device_.functions.empty()) show_parent(dir, own);
      show_ancestors(dir);
    }
    names_.erase("");
    show_modules();
    if (!device_.shared) show_proc_driver();
    show_udev_links();
  }

 private:
  std::string name_of(const fs::path& link) const {
    return host_.target_of(link).value_or("").filename();
  }

  bool is_granted(const fs::path& dir) const {
    return std::ranges::count(device_.nodes, dir, &LeasedHardware::Node::dir) > 0;
  }

  void show_file(const fs::path& file, const Sysfs::Entry& entry) {
    const bool is_config = entry.name == "config" && host_.has(file.parent_path() / "vendor");
    const bool withheld = is_withheld(file, entry, is_config) ||
                          std::ranges::count(device_.lists.placeholders, entry.name) > 0;
    const size_t most = is_config ? kConfigHeaderBytes : kLongestAttribute;
    if (auto content = withheld ? std::nullopt : host_.first_bytes(file, most)) {
      view_.add_file(file, std::move(*content), entry.mode);
    } else {
      view_.withhold(file, entry.mode, entry.size);
    }
  }

  void show_link(const fs::path& link) {
    if (const auto target = host_.target_of(link)) view_.add_link(link, *target);
  }

  // For a directory that is no device's, such as a module's.
  void show_tree(const fs::path& dir) {
    if (!trees_.insert(dir).second) return;
    view_.add_dir(dir);
    for (const Sysfs::Entry& entry : host_.entries(dir)) {
      const fs::path path = dir / entry.name;
      if (entry.type == fs::file_type::regular) show_file(path, entry);
      if (entry.type == fs::file_type::symlink) show_link(path);
      // A module's sections are addresses in the kernel.
      if (entry.type == fs::file_type::directory && anyone_may_read(entry) &&
          entry.name != "sections" && entry.name != "notes")
        show_tree(path);
    }
  }

  void show_subdir(const fs::path& dir, Detail detail) {
    const auto subsystem = host_.target_of(dir / "subsystem");
    if (!subsystem) {
      if (detail == Detail::kWhole || host_.has("class" / dir.filename())) show_dir(dir, detail);
    } else if (*subsystem->begin() == "class") {  // One that is on a bus is another device.
      const bool is_sibling = host_.has(dir / "dev") && !is_granted(dir);
      show_device(dir, is_sibling ? Detail::kIdentityAlone : detail);
    }
  }

  void show_dir(const fs::path& dir, Detail detail) {
    view_.add_dir(dir);
    for (const Sysfs::Entry& entry : host_.entries(dir)) {
      const fs::path path = dir / entry.name;
      if (entry.type == fs::file_type::symlink) {
        show_link(path);
      } else if (entry.type == fs::file_type::directory) {
        if (detail != Detail::kIdentityAlone && anyone_may_read(entry)) show_subdir(path, detail);
      } else if (detail == Detail::kWhole || std::ranges::count(kIdentity, entry.name) > 0) {
        show_file(path, entry);
      }
    }
  }

  // Adds the links by which a program finds the device: in its class or bus, and by its numbers.
  void show_membership(const fs::path& dir) {
    const auto subsystem = host_.target_of(dir / "subsystem");
    if (!subsystem) return;
    const bool on_bus = *subsystem->begin() == "bus";
    view_.add_link((on_bus ? *subsystem / "devices" : *subsystem) / dir.filename(), dir);
    const bool block = *subsystem == "class/block";
    if (block && !host_.has(dir / "partition")) view_.add_link("block" / dir.filename(), dir);
    if (const auto numbers = host_.line(dir / "dev"))
      view_.add_link(fs::path(block ? "dev/block" : "dev/char") / *numbers, dir);
  }

  void show_device(const fs::path& dir, Detail detail) {
    const auto [known, is_new] = shown_.try_emplace(dir, detail);
    if (!is_new && known->second >= detail) return;
    known->second = detail;
    // A live directory covers its copy, which need only say what the device's node is.
    const bool live = device_.lists.live && device_.functions.empty() && is_granted(dir);
    show_dir(dir, live ? Detail::kIdentityAlone : detail);
    show_membership(dir);
    const auto driver = host_.target_of(dir / "driver");
    if (driver) view_.add_link(*driver / dir.filename(), dir);
    if (detail == Detail::kIdentityAlone) return;
    if (driver) {
      show_tree(*driver);
      drivers_.insert(*driver);
      names_.insert({driver->filename(), name_of(*driver / "module")});
    }
    if (const auto group = host_.target_of(dir / "iommu_group")) show_tree(*group);
    if (const auto bdi = host_.target_of(dir / "bdi")) show_device(*bdi, detail);
  }

  // NCCL, for one, finds a GPU through its bus, and chooses its paths by the bridges above it.
  void show_ancestors(const fs::path& dir) {
    for (fs::path child = dir; child.has_parent_path(); child = child.parent_path()) {
      const fs::path parent = child.parent_path();
      if (!host_.has(parent / "uevent")) continue;
      show_device(parent, Detail::kIdentityAlone);
      const std::string address = child.filename();
      const fs::path bus = parent / "pci_bus" / address.substr(0, address.rfind(':'));
      if (host_.has(bus)) show_device(bus, Detail::kIdentityAlone);
    }
  }

  // It is not granted, so it is left off the bus's list, where runtimes count chips.
  void show_physical_function(const fs::path& dir) {
    const auto parent = host_.target_of(dir / "physfn");
    if (!parent) return;
    for (const Sysfs::Entry& entry : host_.entries(*parent)) {
      if (entry.name == "vendor" || entry.name == "device") show_file(*parent / entry.name, entry);
      if (entry.name.starts_with("virtfn")) show_link(*parent / entry.name);
    }
  }

  // Lists the nodes of `dir`, which lie in it or in a directory named for their class.
  std::vector<fs::path> nodes_below(const fs::path& dir, bool in_class = false) const {
    std::vector<fs::path> nodes;
    for (const Sysfs::Entry& entry : host_.entries(dir)) {
      if (entry.type != fs::file_type::directory) continue;
      if (host_.has(dir / entry.name / "dev")) {
        nodes.push_back(dir / entry.name);
      } else if (!in_class) {
        std::ranges::move(nodes_below(dir / entry.name, true), std::back_inserter(nodes));
      }
    }
    return nodes;
  }

  // A node's parent may also have nodes of other kinds, as card0 is beside renderD128, which
  // someone else may be using. If it has more of the same kind, those are other devices.
  void show_parent(const fs::path& node, Detail detail) {
    const auto parent = host_.target_of(node / "device");
    if (!parent) return;
    names_.insert(stem_of(*parent));
    for (const fs::path& other : nodes_below(*parent)) {
      if (is_granted(other)) continue;
      if (stem_of(other) == stem_of(node)) return;
      detail = Detail::kIdentityWithChildren;
    }
    show_device(*parent, detail);
  }

  // Shows the modules that are named like the device or start so, and those that they depend on.
  void show_modules() {
    std::set<std::string> modules;
    for (std::string name : names_) {
      std::ranges::replace(name, '-', '_');
      if (host_.has("module" / fs::path(name))) modules.insert(name);
    }
    const std::set<std::string> named = modules;
    // A line is "NAME SIZE USES USER,USER,...", and a module's line follows those of its users.
    std::istringstream lines(host_.text("../proc/modules").value_or(""));
    for (std::string line; std::getline(lines, line);) {
      std::string name;
      std::string users;
      std::istringstream(line) >> name >> users >> users >> users;
      const auto extends = [&](const std::string& own) { return name.starts_with(own + "_"); };
      const auto is_user = [&](const std::string& own) {
        return ("," + users).find("," + own + ",") != std::string::npos;
      };
      if (std::ranges::any_of(named, extends) || std::ranges::any_of(modules, is_user))
        modules.insert(name);
    }
    for (const std::string& name : modules) show_tree("module" / fs::path(name));
  }

  bool has_other_devices(const fs::path& dir) const {
    return std::ranges::any_of(host_.list(dir), [&](const std::string& name) {
      const auto target = host_.target_of(dir / name);
      return target && *target->begin() == "devices" && !shown_.contains(*target);
    });
  }

  // Whether a directory in /proc/driver is named for this device, by address, node or number.
  bool is_own_name(const std::string& name) const {
    return std::ranges::count(device_.functions, fs::path(name), &fs::path::filename) > 0 ||
           std::ranges::any_of(device_.node_paths, [&](const fs::path& node) {
             return node.filename() == name || node.filename() == stem_of(node) + name;
           });
  }

  void show_proc_entry(const fs::path& dir, const Sysfs::Entry& entry, bool is_own) {
    const fs::path path = dir / entry.name;
    const fs::path on_host = ".." / path.relative_path();
    if (!anyone_may_read(entry)) return;
    if (entry.type == fs::file_type::regular && is_own) {
      if (auto content = host_.first_bytes(on_host, kLongestAttribute))
        view_.add_file(path, std::move(*content), entry.mode);
    }
    if (entry.type != fs::file_type::directory) return;
    const bool is_top = dir == "/proc/driver";
    for (const Sysfs::Entry& inner : host_.entries(on_host)) {
      const bool is_dir = inner.type == fs::file_type::directory;
      show_proc_entry(path, inner,
                      (is_own && !(is_top && is_dir)) || (is_dir && is_own_name(inner.name)));
    }
  }

  // A driver's files at the top may speak of any of its devices, so they need it to have no other.
  void show_proc_driver() {
    const auto has_others = [&](const fs::path& dir) { return has_other_devices(dir); };
    const std::string& device_class = device_.match.device_class;
    for (const Sysfs::Entry& entry : host_.entries("../proc/driver")) {
      if (!names_.contains(entry.name)) continue;
      const bool alone = std::ranges::none_of(drivers_, has_others) &&
                         (device_class.empty() || !has_others("class" / fs::path(device_class)));
      show_proc_entry("/proc/driver", entry, alone);
    }
  }

  void show_udev_links() {
    std::set<fs::path> nodes(device_.node_paths.begin(), device_.node_paths.end());
    for (const auto& [dir, detail] : shown_) {
      if (host_.has(dir / "dev")) nodes.insert(host_.node_path(dir));
    }
    for (const auto& [link, target] : host_.udev_links()) {
      // The names in by-loop-ref and by-loop-inode tell of the backing file.
      if (nodes.contains(target) && link.native().find("/by-loop-") == std::string::npos)
        view_.add_link(link, target);
    }
  }

  const Sysfs& host_;
  const LeasedHardware& device_;
  View& view_;
  std::map<fs::path, Detail> shown_;
  std::set<fs::path> trees_;
  std::set<fs::path> drivers_;
  std::set<std::string> names_;  // what the device's driver, module or class may be called
};

void copy_listed(const Sysfs& host, const fs::path& dir, std::span<const std::string> names,
                 View& view) {
  for (const std::string& name : names) {
    // No attribute is read twice, but of `config` the mirror has only the header.
    const View::Entry* shown = view.find(dir / name);
    if (shown != nullptr && (shown->mode & S_IROTH) != 0 && name != "config") continue;
    if (auto text = host.text(dir / name)) view.add_file(dir / name, std::move(*text));
  }
}

void show_listed_dir(const Sysfs& host, const fs::path& dir, const policy::SysfsView& lists,
                     View& view) {
  if (lists.live) view.add_live_dir(dir);
  copy_listed(host, dir, lists.files, view);
  for (const std::string& name : lists.placeholders) {
    if (host.has(dir / name)) view.add_file(dir / name, "");
  }
}

}  // namespace

bool is_withheld(const fs::path& file, const Sysfs::Entry& entry, bool is_pci_config) {
  return !anyone_may_read(entry) || (entry.is_binary && !is_pci_config) ||
         std::ranges::count(kNeverRead, entry.name) > 0 || is_reading(file);
}

LeasedHardware::LeasedHardware(const Sysfs& host, const Device& device,
                               const policy::Profile& profile, bool is_shared)
    : match(profile.match), lists(profile.sysfs), shared(is_shared) {
  for (const Function& function : device.functions) {
    if (function.address.empty()) continue;
    if (auto dir = host.resolve("bus/pci/devices" / fs::path(function.address)))
      functions.push_back(std::move(*dir));
  }
  for (const DeviceNode& node : device.nodes) {
    node_paths.push_back(node.path);
    const auto dir = host.resolve("dev" / number_path(node));
    if (!dir) continue;
    const bool has_fixed_path =
        std::ranges::count(profile.nodes, node.path, &policy::Node::path) > 0;
    nodes.push_back({*dir, !has_fixed_path || node.path == device.name});
  }
}

void mirror(const Sysfs& host, const LeasedHardware& device, View& view) {
  Mirror(host, device, view).show();
}

void show_listed(const Sysfs& host, const LeasedHardware& device, View& view) {
  const policy::SysfsView& lists = device.lists;
  for (const fs::path& dir : device.functions) {
    show_listed_dir(host, dir, lists, view);
    for (const std::string& device_class : lists.classes) {
      for (const std::string& name : host.list(dir / device_class))
        copy_listed(host, dir / device_class / name, lists.node_files, view);
    }
    if (const auto group = host.target_of(dir / "iommu_group"))
      copy_listed(host, *group, lists.group_files, view);
  }
  for (const auto& [dir, is_own] : device.nodes) {
    const bool of_class = host.has("class" / fs::path(device.match.device_class) / dir.filename());
    if (device.functions.empty()) show_listed_dir(host, dir, lists, view);
    if (device.functions.empty() || of_class) copy_listed(host, dir, lists.node_files, view);
    if (!of_class) continue;
    for (const auto& [name, line] : lists.fixed) view.add_file(dir / name, line + "\n");
  }
  copy_listed(host, "module" / fs::path(device.match.module), lists.module_files, view);
}

}  // namespace devgate::drivers
