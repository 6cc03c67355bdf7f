#include "drivers/nvidia/view.h"

#include <fmt/core.h>

#include <sstream>

#include "drivers/api/node_path.h"
#include "drivers/nvidia/common/nodes.h"
#include "drivers/nvidia/model/model.h"
#include "drivers/sysfs/sysfs_view.h"
#include "policy/base/number.h"

namespace devgate::drivers::nvidia {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kControlMinor = 255;
constexpr const char* kBlockSizeFile = "devices/system/memory/block_size_bytes";

// What the driver says in /proc and /sys.
struct Reports {
  std::string information;  // of this GPU
  std::string params;
  std::string version;
  std::string devices;
  std::string block_size;
};

Reports reports_of_host(const Sysfs& host, const std::string& address) {
  const auto text = [&](const fs::path& file) { return host.text(file).value_or(""); };
  const fs::path dir = "../proc/driver/nvidia";
  return {text(dir / "gpus" / address / "information"), text(dir / "params"), text(dir / "version"),
          text("../proc/devices"), text(kBlockSizeFile)};
}

// describe_model has already given the model's own node its number.
Reports reports_of_model(const Device& device) {
  const uint32_t minor =
      std::ranges::find(device.nodes, kMajor, &DeviceNode::major_number)->minor_number;
  return {fmt::format("Model: \t\t {}\n"
                      "GPU UUID: \t GPU-00112233-4455-6677-8899-aabbccddee{:02x}\n"
                      "Bus Location: \t {}\nDevice Minor: \t {}\n",
                      model::kName, model::gpu_at(minor).uuid().back(), device.pci_address, minor),
          "DeviceFileUID: 0\nDeviceFileGID: 0\nDeviceFileMode: 438\n",
          fmt::format("NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {}\n",
                      model::kDriverVersion),
          "Character devices:\n195 nvidia\n195 nvidiactl\n510 nvidia-uvm\n\nBlock devices:\n",
          "40000000\n"};
}

// Returns the value of `key` from lines of the form "KEY: VALUE".
std::string value_of(const std::string& text, std::string_view key) {
  std::istringstream lines(text);
  std::string value;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(key)) std::istringstream(line.substr(key.size())) >> value;
  }
  return value;
}

std::optional<uint32_t> major_of(const std::string& devices, std::string_view driver) {
  std::istringstream lines(devices);
  for (std::string line; std::getline(lines, line) && !line.empty();) {
    uint32_t major = 0;
    std::string name;
    if (std::istringstream(line) >> major >> name && name == driver) return major;
  }
  return std::nullopt;
}

// Edits the driver's parameters, so that the libraries do not try to recreate the device nodes.
std::string without_making_nodes(const std::string& params) {
  std::istringstream lines(params);
  std::string text = "ModifyDeviceFiles: 0\n";
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("ModifyDeviceFiles:")) text += line + "\n";
  }
  return text;
}

void add_nodes(const policy::Profile& profile, uint32_t minor, uint32_t uvm_major, Device& device) {
  device.nodes.clear();
  device.functions = {{device.pci_address, {}}};
  for (const policy::Node& node : profile.nodes) {
    DeviceNode own{path_of(node, std::to_string(minor), ""), node.descriptor, false, kMajor, minor};
    if (own.path == kControlNode) own.minor_number = kControlMinor;
    if (own.path == kUvmNode) own = {own.path, node.descriptor, false, uvm_major, 0};
    device.functions[0].nodes.push_back(own.path);
    device.nodes.push_back(std::move(own));
  }
}

}  // namespace

Result<> probe(const policy::Profile& profile, const Sysfs* host, Device& device) {
  const Reports reports =
      host == nullptr ? reports_of_model(device) : reports_of_host(*host, device.pci_address);
  const fs::path dir = "/proc/driver/nvidia";
  const fs::path information = dir / "gpus" / device.pci_address / "information";
  const auto minor = whole_number<uint32_t>(value_of(reports.information, "Device Minor:"));
  if (!minor) return fail(information.native() + " gives no Device Minor");
  const std::string uuid = value_of(reports.information, "GPU UUID:");
  if (uuid.find('?') == std::string::npos) device.uuid = uuid;
  const auto uvm_major = major_of(reports.devices, "nvidia-uvm");
  add_nodes(profile, *minor, uvm_major.value_or(0), device);
  if (!uvm_major) return fail("CUDA needs the nvidia-uvm module; run `modprobe nvidia-uvm`");

  show_file(information, reports.information, device);
  show_file(dir / "params", without_making_nodes(reports.params), device);
  show_file(dir / "version", reports.version, device);
  for (const fs::path module : {"module/nvidia", "module/nvidia_uvm"})
    show_file(module / "initstate", "live\n", device);
  if (const auto size = leading_number<uint64_t>(reports.block_size, 16)) {
    device.properties[kMemblockSize] = *size;
    show_file(kBlockSizeFile, reports.block_size, device);
  }
  if (host == nullptr) show_file("/proc/devices", reports.devices, device);
  return {};
}

Result<> check_one_driver(std::span<Device* const> granted) {
  const auto is_model = [](const Device* device) { return !device->model.empty(); };
  if (std::ranges::none_of(granted, is_model) || std::ranges::all_of(granted, is_model)) return {};
  return fail(
      "a sandbox has one /dev/nvidiactl, so it cannot have both a model and a real NVIDIA GPU");
}

ModelSysfs model_sysfs(const std::string& /*pci_address*/) {
  return {.driver = "nvidia",
          .driver_version = std::string(model::kDriverVersion),
          .function = {{"class", "0x030200\n"}},
          .module = {{"version", fmt::format("{}\n", model::kDriverVersion)}}};
}

}  // namespace devgate::drivers::nvidia
