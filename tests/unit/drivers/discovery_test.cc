#include "drivers/discovery/discovery.h"

#include "tests/unit/support/fake_sysfs.h"

namespace devgate::test {
namespace {

using Lines = std::vector<std::string>;

TEST_CASE("Discovery: an operator's profile comes before a shipped one", "[discovery]") {
  policy::Sources sources = shipped();
  for (const char* base : {"loop", "vfio-pci"}) {
    sources.profiles.push_back(
        {"own", fmt::format("version = 1\nname = 'own-{0}'\nextends = '{0}'", base)});
  }
  sources.policies.push_back({"ids", "version = 1\nvfio-pci.lease.pci_ids = ['1234:11e8']"});
  const Host host(sources);
  host.add_node("block", "devices/virtual", "loop12", "7:12");
  host.add_vfio("0000:00:04.0", "1234:11e8");
  CHECK(host.devices("/dev/loop12").value().at(0).profile == "own-loop");
  CHECK(host.devices("0000:00:04.0").value().at(0).profile == "own-vfio-pci");
}

TEST_CASE("Discovery: a loop device is found by its node alone", "[discovery]") {
  const Host host;
  host.add_node("block", "devices/virtual", "loop12", "7:12");
  host.add_node("block", "devices/virtual", "loop12p1", "259:0");
  CHECK(host.find("/dev/loop12") == "/dev/loop12 loop /dev/loop12=b7:12");
  CHECK(host.find("/dev/loop1") == "/dev/loop1: the kernel has no such device");
  CHECK(host.find("/tmp/loop12") == "/tmp/loop12: the kernel has no such device");
  CHECK(host.find("/dev/loop12p1") ==
        "/dev/loop12p1: no profile describes this device (name a PCI device by address)");
  CHECK(host.find("loop") == "loop: name the device itself, by node or PCI address");
}

TEST_CASE("Discovery: a rank's VPD is read for its lessee alone", "[discovery]") {
  const Host host;
  const fs::path rank = host.add_node("dpu_rank", "devices/platform/dimm", "dpu_rank3", "239:3");
  for (const auto& [name, line] : std::map<std::string, std::string>{{"dpu_chip_id", "4"},
                                                                     {"nb_ci", "8"},
                                                                     {"nb_dpus_per_ci", "8"},
                                                                     {"mram_size", "67108864"},
                                                                     {"fck_frequency", "700"},
                                                                     {"clock_division", "2"},
                                                                     {"capabilities", "0x3"},
                                                                     {"dimm_vpd", "UPMV"}}) {
    host.write(rank / name, line);
  }
  host.write("module/dpu/version", "7.1");
  CHECK(host.devices("/dev/dpu_rank3").value().at(0).sysfs.empty());
  const drivers::View view = host.view("/dev/dpu_rank3").value();
  CHECK(view.find(rank / "capabilities")->content == "0x1\n");
  CHECK(view.find(rank / "nb_ci")->content == "8\n");
  CHECK(view.find(rank / "dimm_vpd")->content == "UPMV\n");

  host.write("module/dpu/version", "6.4");
  CHECK_THAT(host.find("/dev/dpu_rank3"), Catch::Contains("6.4"));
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

TEST_CASE("Discovery: every TPU ID gets its own profile on vfio-pci", "[discovery]") {
  for (const auto& [id, kind] : {std::pair{"1ae0:005e", "tpu-v4-vfio"},
                                 {"1ae0:0056", "tpu-v4lite-vfio"},
                                 {"1ae0:0063", "tpu-v5e"},
                                 {"1ae0:0062", "tpu-v5p"},
                                 {"1ae0:006f", "tpu-v6e"},
                                 {"1ae0:006e", "tpu-v6e"},
                                 {"1ae0:0075", "tpu-v6p"},
                                 {"1ae0:0076", "tpu-v6p"}}) {
    const Host host;
    host.add_vfio("0000:00:04.0", id);
    for (const char* spec : {kind, "00:04.0", "/dev/vfio/7"}) {
      CHECK(host.find(spec) ==
            fmt::format("0000:00:04.0 {} /dev/vfio/vfio=c10:196 /dev/vfio/7=c243:0", kind));
    }
  }
}

// Rules written for the gasket interface would not hold there.
TEST_CASE("Discovery: a kind never yields a device under another profile", "[discovery]") {
  const Host host;
  host.add_vfio("0000:00:04.0", "1ae0:005e");
  CHECK(host.find("tpu-v4") ==
        "tpu-v4: none on this host; 0000:00:04.0: it is bound to driver vfio-pci, so its kind is "
        "tpu-v4-vfio");
}

TEST_CASE("Discovery: a device that no IOMMU isolates is refused", "[discovery]") {
  const Host host;
  host.add_function("0000:00:04.0", "1234:11e8", "vfio-pci");
  CHECK(host.find("00:04.0") == "0000:00:04.0: no IOMMU confines its DMA");

  host.add_to_group("0000:00:04.0");
  host.add_function("0000:00:01.0", "8086:244e", "", "0x060401");
  host.add_to_group("0000:00:01.0");
  CHECK(host.devices("00:04.0").has_value());  // a bridge does no DMA of its own

  host.add_vfio("0000:00:04.1", "1234:11e8");
  CHECK(host.find("00:04.0") ==
        "0000:00:04.0: IOMMU group 7 also holds 0000:00:04.1, and 1234:11e8 is outside the "
        "policy's PCI IDs");

  host.write("kernel/iommu_groups/7/name", "vfio-noiommu");
  CHECK(host.find("00:04.0") ==
        "0000:00:04.0: VFIO is in no-IOMMU mode, so nothing confines its DMA");
}

TEST_CASE("Discovery: a group within the policy's PCI IDs is one device", "[discovery]") {
  const Host host;
  host.add_vfio("0000:00:04.0", "1ae0:0063");
  host.add_vfio("0000:00:05.0", "1ae0:0063");
  CHECK(host.inventory() == Lines{"0000:00:04.0 tpu-v5e"});
  CHECK(host.find("00:05.0") == "0000:00:04.0 tpu-v5e /dev/vfio/vfio=c10:196 /dev/vfio/7=c243:0");
  CHECK(host.devices("00:05.0").value().at(0).functions.size() == 2);

  SECTION("unless a member has another ID") {
    host.add_vfio("0000:00:06.0", "1ae0:0042");
    CHECK(host.find("/dev/vfio/7") ==
          "0000:00:04.0: IOMMU group 7 also holds 0000:00:06.0, and 1ae0:0042 is outside the "
          "policy's PCI IDs");
  }
  SECTION("or another driver") {
    host.add_function("0000:00:06.0", "1ae0:0063", "other");
    host.add_to_group("0000:00:06.0");
    CHECK(host.find("00:04.0") ==
          "0000:00:04.0: it cannot be isolated from 0000:00:06.0, which is not bound as a "
          "tpu-v5e");
  }
}

TEST_CASE("Discovery: the functions of a TPU7x are one device and those of others are not",
          "[discovery]") {
  const Host host;
  host.add_vfio("0000:00:04.0", "1ae0:0076", 7);
  host.add_vfio("0000:00:04.1", "1ae0:0076", 8);
  host.add_vfio("0000:00:05.0", "1ae0:006f", 9);
  host.add_vfio("0000:00:05.1", "1ae0:006f", 10);
  CHECK(host.inventory() ==
        Lines{"0000:00:04.0 tpu-v6p", "0000:00:05.0 tpu-v6e", "0000:00:05.1 tpu-v6e"});
  CHECK(host.find("/dev/vfio/8") ==
        "0000:00:04.0 tpu-v6p /dev/vfio/vfio=c10:196 /dev/vfio/7=c243:0 /dev/vfio/8=c243:1");
}

TEST_CASE("Discovery: a policy's PCI IDs narrow the profile's and never widen them",
          "[discovery]") {
  const Host host("tpu-v6e.lease.pci_ids = ['1ae0:006f', '1234:11e8']");
  host.add_vfio("0000:00:04.0", "1ae0:006e", 7);
  host.add_vfio("0000:00:05.0", "1ae0:006f", 8);
  CHECK(host.inventory() == Lines{"0000:00:04.0 tpu-v6e: 1ae0:006e is outside the policy's PCI IDs",
                                  "0000:00:05.0 tpu-v6e"});
  host.add_vfio("0000:00:06.0", "1234:11e8", 8);
  CHECK(host.find("00:05.0").ends_with("1234:11e8 is outside the policy's PCI IDs"));
}

TEST_CASE("Discovery: an unknown driver version needs the operator's word", "[discovery]") {
  const auto find = [](const std::string& policy) {
    const Host host(policy);
    host.add_tpu("0000:00:04.0", "1ae0:005e", 0);
    host.write("class/accel/accel0/driver_version", "0.0.2");
    return host.find("/dev/accel0");
  };
  const std::string accept = R"(tpu-v4.lease.accept_driver_versions = ["0.0.2"])";
  CHECK(find("") ==
        "0000:00:04.0: its driver's version is 0.0.2, and the profile knows only 0.0.1; to use it "
        "anyway, set " +
            accept);
  CHECK(find("tpu-v4.lease.accept_driver_versions = ['0.0.3']") == find(""));
  CHECK(find(accept) == "0000:00:04.0 tpu-v4 /dev/accel0=c121:0");
}

TEST_CASE("Discovery: a malformed entry is named and spoils no other device", "[discovery]") {
  const auto inventory_after = [](const std::string& file, const char* text) {
    const Host host;
    host.add_vfio("0000:00:04.0", "1ae0:0063", 7);
    host.add_vfio("0000:00:05.0", "1ae0:0063", 8);
    fs::remove(host.root() / file);
    if (text == nullptr) {
      fs::create_symlink("nowhere", host.root() / file);
    } else {
      host.write(file, text);
    }
    const Lines lines = host.inventory();
    REQUIRE(lines.size() == 2);
    CHECK(lines[0].find(": " + (host.root() / file).native() + ": expected") != std::string::npos);
    CHECK(lines[1] == "0000:00:05.0 tpu-v5e");
    CHECK(host.find("tpu-v5e").starts_with("0000:00:05.0 tpu-v5e /dev"));
  };
  const std::string function = "devices/pci0/0000:00:04.0/";
  for (const char* text : {"", "1ae0", "0x", "0x1ae0x", "0x11ae0", "0x-1"}) {
    inventory_after(function + "vendor", text);
  }
  inventory_after(function + "device", nullptr);
  inventory_after(function + "numa_node", "one");
  inventory_after(function + "driver", nullptr);
  inventory_after(function + "iommu_group", "7");
  inventory_after("bus/pci/devices/0000:00:04.0", nullptr);
  for (const char* text : {"243", "243:", "243:0:0"})
    inventory_after("devices/virtual/vfio/7/dev", text);
}

TEST_CASE("Discovery: a TPU with no driver is listed with the reason", "[discovery]") {
  const Host host;
  host.add_function("0000:00:04.0", "1ae0:006f", "");
  host.add_vfio("0000:00:05.0", "1ae0:006f");
  CHECK(host.inventory() ==
        Lines{"0000:00:04.0 tpu-v6e: no driver is bound to it, and tpu-v6e needs vfio-pci",
              "0000:00:05.0 tpu-v6e"});
  CHECK(host.devices("tpu-v6e").value().size() == 1);
}

TEST_CASE("Discovery: a device has gone once its driver is unbound", "[discovery]") {
  const Host host;
  host.add_vfio("0000:00:04.0", "1ae0:0063");
  const drivers::Device device = host.devices("tpu-v5e").value().at(0);
  CHECK_FALSE(drivers::has_gone(device, host.root()));
  const fs::path driver = host.function("0000:00:04.0") / "driver";
  fs::rename(host.root() / driver, host.root() / "kept so that its inode is not reused");
  CHECK(drivers::has_gone(device, host.root()));
  host.link(driver, "bus/pci/drivers/vfio-pci");
  CHECK(drivers::has_gone(device, host.root()));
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
  CHECK(host.find("tpu-v4") ==
        "tpu-v4: none on this host; 0000:00:06.0: no driver is bound to it, and tpu-v4 needs a "
        "node of class accel");
  CHECK(host.find("/dev/accel0") ==
        "/dev/accel0: no profile describes this device (name a PCI device by address)");
}

TEST_CASE("Discovery: each model gets its own name and the first free node", "[discovery]") {
  const auto catalog = load(shipped());
  std::vector<drivers::Device> granted{{.name = "0000:00:04.0", .nodes = {{"/dev/accel1"}}}};
  const auto add = [&](std::string_view name) {
    const drivers::Model* model = drivers::find_model(name);
    REQUIRE(model != nullptr);
    granted.push_back(
        drivers::describe_model(*model, catalog->find(model->profile)->profile, granted));
    return Host::summary(granted.back()) + " " + granted.back().pci_address;
  };
  CHECK(add("sim:tpu-v4") == "sim:tpu-v4 tpu-v4 /dev/accel0=c121:0 ffff:01:00.0");
  CHECK(add("sim:tpu-v4") == "sim:tpu-v4#1 tpu-v4 /dev/accel2=c121:2 ffff:02:00.0");
  CHECK(add("sim:tpu-v4lite") == "sim:tpu-v4lite tpu-v4lite /dev/accel3=c121:3 ffff:03:00.0");
  CHECK(granted.back().pci_id == "1ae0:0056");
  CHECK(drivers::find_model("sim:tpu-v9") == nullptr);
}

}  // namespace
}  // namespace devgate::test
