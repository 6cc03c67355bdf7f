#include "tests/unit/support/fake_sysfs.h"

namespace devgate::test {
namespace {

using Catch::Matchers::Contains;

constexpr std::string_view kUuid = "GPU-98fac9c3-fbdb-695b-851d-4af2964b850d";
constexpr std::string_view kSecond =
    "0000:41:00.0 nvidia-580 /dev/nvidiactl=c195:255 /dev/nvidia3=c195:3 /dev/nvidia-uvm=c239:0";

struct GpuHost : Host {
  explicit GpuHost(std::string_view version = "580.178.04") {
    write("module/nvidia/version", version);
    link("bus/pci/drivers/nvidia/module", "module/nvidia");
    write("../proc/devices",
          "Character devices:\n  1 mem\n195 nvidia\n239 nvidia-uvm\n\nBlock devices:");
    write("../proc/driver/nvidia/params", "RmLogonRC: 1\nModifyDeviceFiles: 1");
    write("devices/system/memory/block_size_bytes", "8000000");
    put_behind("0000:41:00.0", "devices/pci0/0000:40:01.0");
    add_function("0000:40:01.0", "8086:2030", "", "0x060400");
    link("devices/pci0/0000:40:01.0/pci_bus/0000:41/subsystem", "class/pci_bus");
    add_gpu("0000:01:00.0", R"(GPU-????????-????)", 0);
    add_gpu("0000:41:00.0", kUuid, 3);
  }

  void add_gpu(const std::string& address, std::string_view uuid, int minor) const {
    add_function(address, "10de:2330", "nvidia", "0x030200");
    write(
        "../proc/driver/nvidia/gpus/" + address + "/information",
        fmt::format("Model: \t\t NVIDIA H100\nGPU UUID: \t {}\nDevice Minor: \t {}", uuid, minor));
  }
};

TEST_CASE("nvidia: a GPU is found by kind, node, address or UUID", "[nvidia][discovery]") {
  const GpuHost host;
  CHECK(host.inventory() ==
        std::vector<std::string>{"0000:01:00.0 nvidia-580", "0000:41:00.0 nvidia-580"});
  CHECK(host.devices("nvidia").value().size() == 2);
  CHECK(host.devices("nvidia").value()[0].uuid.empty());
  for (const std::string_view spec : {std::string_view("/dev/nvidia3"),
                                      {"0000:41:00.0"},
                                      kUuid,
                                      {"gpu-98FAC9C3-fbdb-695b-851d-4af2964b850d"}})
    CHECK(host.find(spec) == kSecond);
  CHECK_THAT(host.find("/dev/nvidiactl"), Contains("no such device"));
  CHECK_THAT(host.find("GPU-00000000-fbdb-695b-851d-4af2964b850d"), Contains("unknown device"));
  CHECK(host.find("nvidia-570") == "nvidia-570: none on this host");
}

TEST_CASE("nvidia: the table is the branch's, and an unknown branch names the remedy",
          "[nvidia][discovery]") {
  CHECK(GpuHost("535.300.01").inventory()[0] == "0000:01:00.0 nvidia-535");
  const GpuHost newer("610.12");
  for (const char* spec : {"nvidia", "/dev/nvidia3"}) {
    CHECK_THAT(newer.find(spec), Contains("version is 610.12") &&
                                     Contains("devgate-nvidia-table SOURCE --output "
                                              "/etc/devgate/profiles/nvidia-610.profile.toml"));
  }
  policy::Sources sources = drivers::built_in_sources();
  std::string text =
      std::ranges::find(sources.profiles, "drivers/nvidia/tables/nvidia-590.profile.toml",
                        &Source::name)
          ->text;
  text.replace(text.find("nvidia-590"), 10, "nvidia-610").replace(text.find("590.*"), 3, "610");
  sources.profiles.push_back({"nvidia-610.profile.toml", text});
  const drivers::Listing listing =
      drivers::look_up("nvidia", *load(sources), newer.root()).value().at(0);
  CHECK(listing.unusable.empty());
  CHECK(listing.device.profile == "nvidia-610");
}

TEST_CASE("nvidia: a GPU is unusable without UVM, or if the driver does not list it",
          "[nvidia][discovery]") {
  const GpuHost host;
  host.write("../proc/devices", "Character devices:\n195 nvidia\n\nBlock devices:\n  7 nvidia-uvm");
  host.write("../proc/driver/nvidia/gpus/0000:01:00.0/information", "");
  CHECK_THAT(host.inventory()[0], Contains("gives no Device Minor"));
  CHECK_THAT(host.inventory()[1], Contains("modprobe nvidia-uvm"));
}

TEST_CASE("nvidia: the view has the granted GPU alone", "[nvidia][discovery]") {
  std::map<std::string, std::string> view;
  const GpuHost host;
  const auto devices = host.devices(kUuid).value();
  for (const auto& [path, entry] : host.view(kUuid).value().entries()) {
    view[path] = entry.content;
    CHECK_THAT(path + entry.content, !Contains("0000:01:00"));
  }
  CHECK(view["/proc/driver/nvidia/params"] == "ModifyDeviceFiles: 0\nRmLogonRC: 1\n");
  CHECK_THAT(view["/proc/driver/nvidia/gpus/0000:41:00.0/information"],
             Contains(std::string(kUuid)));
  CHECK(view["/dev/char/195:3"] == "/dev/nvidia3");
  CHECK(view["/sys/module/nvidia_uvm/initstate"] == "live\n");
  CHECK(view["/sys/devices/pci0/0000:40:01.0/class"] == "0x060400\n");
  CHECK(view["/sys/class/pci_bus/0000:41"] == "/sys/devices/pci0/0000:40:01.0/pci_bus/0000:41");
  CHECK(devices[0].properties.at("memblock_size") == 0x8000000);
}

}  // namespace
}  // namespace devgate::test
