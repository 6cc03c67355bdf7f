#pragma once

#include <fstream>
#include <map>

#include "drivers/discovery/discovery.h"
#include "proxy/broker/collect_view.h"
#include "tests/unit/support/policies.h"
#include "tests/unit/support/temporary_dir.h"

namespace devgate::test {

namespace fs = std::filesystem;

// A sysfs tree in a temporary folder.
class Host {
 public:
  explicit Host(const std::string& policy = "") : Host(shipped(policy)) {}
  explicit Host(const policy::Sources& sources) : catalog_(load(sources)) {
    add_node("misc", "devices/virtual", "vfio/vfio", "10:196");
  }

  const fs::path& root() const { return root_; }

  // Before it is added.
  void put_behind(const std::string& address, const fs::path& bridges) {
    parents_[address] = bridges;
  }

  fs::path function(const std::string& address) const {
    return (parents_.contains(address) ? parents_.at(address) : "devices/pci0") / address;
  }

  void link(const fs::path& path, const fs::path& target) const {
    fs::create_directories((root_ / path).parent_path());
    fs::create_directories(root_ / target);
    if (!fs::is_symlink(root_ / path)) fs::create_symlink(root_ / target, root_ / path);
  }

  void write(const fs::path& file, std::string_view line) const {
    fs::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file) << line << '\n';
  }

  fs::path add_node(const std::string& device_class, const fs::path& parent, const fs::path& name,
                    std::string_view numbers) const {
    fs::path dir = parent / device_class / name.filename();
    write(dir / "dev", numbers);
    const size_t colon = numbers.find(':');
    write(dir / "uevent", fmt::format("MAJOR={}\nMINOR={}\nDEVNAME={}", numbers.substr(0, colon),
                                      numbers.substr(colon + 1), name.native()));
    link(dir / "subsystem", fs::path("class") / device_class);
    link(fs::path(device_class == "block" ? "dev/block" : "dev/char") / numbers, dir);
    link(fs::path("class") / device_class / name.filename(), dir);
    return dir;
  }

  void add_function(const std::string& address, const std::string& id, const std::string& driver,
                    std::string_view pci_class = "0x120000") const {
    const fs::path dir = function(address);
    write(dir / "vendor", "0x" + id.substr(0, 4));
    write(dir / "device", "0x" + id.substr(5));
    write(dir / "class", pci_class);
    write(dir / "uevent", "PCI_SLOT_NAME=" + address);
    link(dir / "subsystem", "bus/pci");
    link("bus/pci/devices/" + address, dir);
    if (driver.empty()) return;
    link(dir / "driver", "bus/pci/drivers/" + driver);
    link("bus/pci/drivers/" + driver + "/" + address, dir);
  }

  void add_tpu(const std::string& address, const std::string& id, int number) const {
    add_function(address, id, "accel");
    const fs::path node = add_node("accel", function(address), fmt::format("accel{}", number),
                                   fmt::format("121:{}", number));
    link(node / "device", function(address));
    write(node / "driver_version", "0.0.1");
  }

  void add_to_group(const std::string& address, int number = 7) const {
    const std::string group = fmt::format("kernel/iommu_groups/{}", number);
    link(function(address) / "iommu_group", group);
    link(group + "/devices/" + address, function(address));
    add_node("vfio", "devices/virtual", fmt::format("vfio/{}", number),
             fmt::format("243:{}", number - 7));
  }

  void add_vfio(const std::string& address, const std::string& id, int group = 7) const {
    add_function(address, id, "vfio-pci");
    add_to_group(address, group);
  }

  // Each as "name profile", and why it is unusable.
  std::vector<std::string> inventory() const {
    std::vector<std::string> lines;
    const auto listings = drivers::list_hardware(*catalog_, root_);
    for (const auto& [device, unusable] : listings.value()) {
      lines.push_back(device.name + " " + device.profile +
                      (unusable.empty() ? "" : ": " + unusable));
    }
    return lines;
  }

  // The usable devices that `spec` means, or the reasons why there are none.
  Result<std::vector<drivers::Device>> devices(std::string_view spec) const {
    std::vector<drivers::Device> usable;
    std::string causes = catalog_->find(spec) ? std::string(spec) + ": none on this host" : "";
    for (const auto& [device, unusable] : TRY(drivers::look_up(spec, *catalog_, root_))) {
      if (unusable.empty()) {
        usable.push_back(device);
      } else {
        causes += (causes.empty() ? "" : "; ") + device.name + ": " + unusable;
      }
    }
    if (usable.empty()) return fail(causes);
    return usable;
  }

  // What a sandbox with those devices would be shown.
  Result<drivers::View> view(std::string_view spec,
                             std::chrono::milliseconds limit = std::chrono::seconds(20)) const {
    const std::vector<drivers::Device> granted = TRY(devices(spec));
    std::vector<const policy::Policy*> policies;
    policies.reserve(granted.size());
    for (const drivers::Device& device : granted)
      policies.push_back(catalog_->find(device.profile));
    return broker::collect_view(granted, policies, root_, limit);
  }

  // Each device as "name profile nodes", or the error.
  std::string find(std::string_view spec) const {
    const auto found = devices(spec);
    if (!found) return found.error().message;
    std::string text;
    for (const drivers::Device& device : *found)
      text += (text.empty() ? "" : "; ") + summary(device);
    return text;
  }

  static std::string summary(const drivers::Device& device) {
    std::string text = device.name + " " + device.profile;
    for (const drivers::DeviceNode& node : device.nodes) {
      text += fmt::format(" {}={}{}:{}", node.path, node.block ? 'b' : 'c', node.major_number,
                          node.minor_number);
    }
    return text;
  }

 private:
  TemporaryDir dir_;
  fs::path root_ = dir_.path() / "sys";
  std::map<std::string, fs::path> parents_;
  std::unique_ptr<const policy::Catalog> catalog_;
};

}  // namespace devgate::test
