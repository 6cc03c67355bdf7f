#include "drivers/discovery.h"

#include <cstdlib>
#include <fstream>

#include "tests/unit/policies.h"

namespace devgate::test {
namespace {

namespace fs = std::filesystem;
using Lines = std::vector<std::string>;

// A sysfs tree in a temporary folder.
class Host {
 public:
  Host() {
    std::string pattern = fs::temp_directory_path() / "devgate-sysfs-XXXXXX";
    REQUIRE(::mkdtemp(pattern.data()) != nullptr);
    root_ = pattern;
    add_node("misc", "devices/virtual", "vfio/vfio", "10:196");
  }
  Host(const Host&) = delete;
  Host(Host&&) = delete;
  Host& operator=(const Host&) = delete;
  Host& operator=(Host&&) = delete;
  ~Host() {
    std::error_code ignored;
    fs::remove_all(root_, ignored);
  }

  void write(const fs::path& file, std::string_view line) const {
    fs::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file) << line << '\n';
  }

  fs::path add_node(const std::string& device_class, const fs::path& parent, const fs::path& name,
                    std::string_view numbers) const {
    fs::path folder = parent / device_class / name.filename();
    write(folder / "dev", numbers);
    write(folder / "uevent", "MAJOR=0\nDEVNAME=" + name.native());
    link(fs::path("class") / device_class / name.filename(), folder);
    return folder;
  }

  void add_function(const std::string& address, const std::string& id, const std::string& driver,
                    std::string_view pci_class = "0x120000") const {
    const fs::path folder = function(address);
    write(folder / "vendor", "0x" + id.substr(0, 4));
    write(folder / "device", "0x" + id.substr(5));
    write(folder / "class", pci_class);
    write(folder / "config", "not for the sandbox");
    link("bus/pci/devices/" + address, folder);
    if (!driver.empty()) link(folder / "driver", "bus/pci/drivers/" + driver);
  }

  void add_tpu(const std::string& address, const std::string& id, int number) const {
    add_function(address, id, "accel");
    const fs::path node = add_node("accel", function(address), fmt::format("accel{}", number),
                                   fmt::format("121:{}", number));
    link(node / "device", function(address));
  }

  // All go into group 7.
  void add_to_group(const std::string& address) const {
    link(function(address) / "iommu_group", "kernel/iommu_groups/7");
    link("kernel/iommu_groups/7/devices/" + address, function(address));
    add_node("vfio", "devices/virtual", "vfio/7", "243:0");
  }

  Result<std::vector<Device>> devices(std::string_view spec) const {
    return find_devices(spec, *catalog_, root_);
  }

  // Each device as "name profile nodes", or the error.
  std::string find(std::string_view spec) const {
    const auto found = devices(spec);
    if (!found) return found.error().message;
    std::string text;
    for (const Device& device : *found) text += (text.empty() ? "" : "; ") + summary(device);
    return text;
  }

  static std::string summary(const Device& device) {
    std::string text = device.name + " " + device.profile;
    for (const DeviceNode& node : device.nodes) {
      text += fmt::format(" {}={}{}:{}", node.path, node.block ? 'b' : 'c', node.major_number,
                          node.minor_number);
    }
    return text;
  }

 private:
  static fs::path function(const std::string& address) { return "devices/pci0/" + address; }

  void link(const fs::path& path, const fs::path& target) const {
    fs::create_directories((root_ / path).parent_path());
    fs::create_directories(root_ / target);
    if (!fs::is_symlink(root_ / path)) fs::create_symlink(root_ / target, root_ / path);
  }

  fs::path root_;
  std::unique_ptr<const Catalog> catalog_ = load(shipped());
};

Lines view_of(const Device& device) {
  Lines lines;
  for (const auto& [type, path, content] : device.sysfs) {
    if (type == SysfsEntry::Type::kFile) lines.push_back(fmt::format("{} = {}", path, content));
    if (type == SysfsEntry::Type::kLink) lines.push_back(fmt::format("{} -> {}", path, content));
    if (type == SysfsEntry::Type::kLiveFolder) lines.push_back(path + " live");
  }
  std::ranges::sort(lines);
  return lines;
}

TEST_CASE("Discovery: a loop device is found by its node alone", "[discovery]") {
  const Host host;
  host.add_node("block", "devices/virtual", "loop12", "7:12");
  host.add_node("block", "devices/virtual", "loop12p1", "259:0");
  CHECK(host.find("/dev/loop12") == "/dev/loop12 loop /dev/loop12=b7:12");
  CHECK(view_of(host.devices("/dev/loop12").value().at(0)) ==
        Lines{"block/loop12 -> devices/virtual/block/loop12",
              "class/block/loop12 -> devices/virtual/block/loop12",
              "dev/block/7:12 -> devices/virtual/block/loop12", "devices/virtual/block/loop12 live",
              "devices/virtual/block/loop12/dev = 7:12\n"});
  CHECK(host.find("/dev/loop1") == "/dev/loop1: the kernel has no such device");
  CHECK(host.find("/tmp/loop12") == "/tmp/loop12: the kernel has no such device");
  CHECK(host.find("/dev/loop12p1") ==
        "/dev/loop12p1: no profile describes this device (name a PCI device by address)");
  CHECK(host.find("loop") == "loop: name the device itself, by node or PCI address");
}

TEST_CASE("Discovery: a TPU is found by node or address or kind", "[discovery]") {
  const Host host;
  host.add_tpu("0000:00:0a.0", "1ae0:005e", 1);
  host.add_tpu("0001:00:04.0", "1ae0:005e", 0);
  host.add_tpu("0000:00:0b.0", "1ae0:0056", 2);
  for (const char* spec : {"/dev/accel1", "0000:00:0a.0", "00:0a.0", "00:0A.0"}) {
    CHECK(host.find(spec) == "0000:00:0a.0 tpu-v4 /dev/accel1=c121:1");
  }
  CHECK(host.find("tpu-v4") ==
        "0000:00:0a.0 tpu-v4 /dev/accel1=c121:1; 0001:00:04.0 tpu-v4 /dev/accel0=c121:0");
  CHECK(host.find("/dev/accel2") == "0000:00:0b.0 tpu-v4lite /dev/accel2=c121:2");
  CHECK(view_of(host.devices("/dev/accel1").value().at(0)) ==
        Lines{"bus/pci/devices/0000:00:0a.0 -> devices/pci0/0000:00:0a.0",
              "class/accel/accel1 -> devices/pci0/0000:00:0a.0/accel/accel1",
              "dev/char/121:1 -> devices/pci0/0000:00:0a.0/accel/accel1",
              "devices/pci0/0000:00:0a.0/accel/accel1/dev = 121:1\n",
              "devices/pci0/0000:00:0a.0/accel/accel1/device -> devices/pci0/0000:00:0a.0",
              "devices/pci0/0000:00:0a.0/class = 0x120000\n",
              "devices/pci0/0000:00:0a.0/device = 0x005e\n",
              "devices/pci0/0000:00:0a.0/vendor = 0x1ae0\n"});
}

TEST_CASE("Discovery: vfio-pci is chosen by address alone", "[discovery]") {
  const Host host;
  host.add_function("0000:00:04.0", "1234:11e8", "vfio-pci");
  host.add_to_group("0000:00:04.0");
  CHECK(host.find("00:04.0") == "0000:00:04.0 vfio-pci /dev/vfio/vfio=c10:196 /dev/vfio/7=c243:0");
  CHECK(host.find("vfio-pci") == "vfio-pci: name the device itself, by node or PCI address");
  CHECK(host.find("/dev/vfio/7") ==
        "/dev/vfio/7: no profile describes this device (name a PCI device by address)");
}

// The generic profile would give the tenant every register of the chip.
TEST_CASE("Discovery: a kind never yields a device under the generic profile", "[discovery]") {
  const Host host;
  host.add_function("0000:00:04.0", "1ae0:005e", "vfio-pci");
  host.add_to_group("0000:00:04.0");
  CHECK(host.find("tpu-v4").substr(0, 25) == "tpu-v4: none on this host");
}

TEST_CASE("Discovery: a device that no IOMMU isolates is refused", "[discovery]") {
  const Host host;
  host.add_function("0000:00:04.0", "1234:11e8", "vfio-pci");
  CHECK(host.find("00:04.0") == "0000:00:04.0: no IOMMU confines its DMA");

  host.add_to_group("0000:00:04.0");
  host.add_function("0000:00:01.0", "8086:244e", "", "0x060401");
  host.add_to_group("0000:00:01.0");
  CHECK(host.devices("00:04.0").has_value());  // a bridge does no DMA of its own

  host.add_function("0000:00:04.1", "1234:11e8", "vfio-pci");
  host.add_to_group("0000:00:04.1");
  CHECK(host.find("00:04.0") == "0000:00:04.0: IOMMU group 7 also holds 0000:00:04.1");

  host.write("kernel/iommu_groups/7/name", "vfio-noiommu");
  CHECK(host.find("00:04.0") == "0000:00:04.0: no IOMMU confines its DMA");
}

TEST_CASE("Discovery: an unknown name is refused with its cause", "[discovery]") {
  const Host host;
  CHECK(host.find("tpu-v4") == "tpu-v4: none on this host");
  CHECK(host.find("00:09.0") == "0000:00:09.0: there is no such PCI device");
  CHECK(host.find("0:9.0").starts_with("unknown device '0:9.0' (known: a node, a PCI address, "));
  CHECK(host.find("").starts_with("unknown device '' "));

  host.add_function("0000:00:05.0", "8086:100e", "e1000");
  host.add_function("0000:00:06.0", "1ae0:005e", "");
  host.add_tpu("0000:00:07.0", "1da3:1000", 0);
  CHECK(host.find("00:05.0") == "0000:00:05.0: no profile describes 8086:100e with driver 'e1000'");
  CHECK(
      host.find("tpu-v4") ==
      "tpu-v4: none on this host; 0000:00:06.0: no profile describes 1ae0:005e with driver 'none'");
  CHECK(host.find("/dev/accel0") ==
        "/dev/accel0: no profile describes this device (name a PCI device by address)");
}

TEST_CASE("Discovery: each model gets its own name and the first free node", "[discovery]") {
  const auto catalog = load(shipped());
  std::vector<Device> granted{{.name = "0000:00:04.0", .nodes = {{"/dev/accel1"}}}};
  const auto add = [&](std::string_view name) {
    const Model* model = find_model(name);
    REQUIRE(model != nullptr);
    granted.push_back(describe_model(*model, catalog->find(model->profile)->profile, granted));
    return Host::summary(granted.back()) + " " + granted.back().pci_address;
  };
  CHECK(add("sim:tpu-v4") == "sim:tpu-v4 tpu-v4 /dev/accel0=c121:0 ffff:01:00.0");
  CHECK(add("sim:tpu-v4") == "sim:tpu-v4#1 tpu-v4 /dev/accel2=c121:2 ffff:02:00.0");
  CHECK(add("sim:tpu-v4lite") == "sim:tpu-v4lite tpu-v4lite /dev/accel3=c121:3 ffff:03:00.0");
  CHECK(granted.back().pci_id == "1ae0:0056");
  CHECK(find_model("sim:tpu-v9") == nullptr);
}

}  // namespace
}  // namespace devgate::test
