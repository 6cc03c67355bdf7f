#include "drivers/amd/drm_view.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "drivers/amd/common/driver_files.h"
#include "drivers/amd/common/render_node.h"
#include "drivers/amd/common/share.h"
#include "drivers/amd/model/topology.h"
#include "drivers/sysfs/sysfs_view.h"
#include "policy/base/number.h"

namespace devgate::drivers::amd {
namespace {

namespace fs = std::filesystem;

// A copy of a reading would be stale, and rocm-smi takes an empty file for zero.
constexpr auto kReadings = std::to_array<std::string_view>(
    {"gpu_busy_percent", "mem_busy_percent", "vcn_busy_percent", "gpu_metrics", "pm_metrics",
     "pcie_replay_count", "mem_info_vis_vram_used", "mem_info_gtt_used", "mem_info_preempt_used",
     "pp_dpm_sclk", "pp_dpm_mclk", "pp_dpm_fclk", "pp_dpm_socclk", "pp_dpm_vclk", "pp_dpm_dclk",
     "pp_dpm_pcie"});

// The link replaces the host's file, and a view drops every link that leads nowhere.
void leave_out(const fs::path& file, Device& gpu) { show_link(file, file / "nowhere", gpu); }

// ip_discovery/die/DIE/BLOCK/INSTANCE has each block's version, and the block's name links to its
// id.
void read_ip_discovery(const Sysfs& host, const fs::path& dir, DriverFiles& found) {
  std::vector<fs::path> pending{"ip_discovery"};
  while (!pending.empty()) {
    const fs::path entry = pending.back();
    pending.pop_back();
    const auto target = host.resolve(dir / entry);
    if (!target) continue;
    if (*target != dir / entry) {
      if (target->parent_path() == dir / entry.parent_path())
        found.links[entry] = target->lexically_relative(dir);
      continue;
    }
    const std::vector<std::string> names = host.list(*target);
    for (const std::string& name : names) pending.push_back(entry / name);
    const std::string text = names.empty() ? host.text(*target).value_or("") : "";
    if (!text.empty()) found.files[entry] = text;
  }
}

DriverFiles read_driver_files(const Sysfs& host, const fs::path& dir) {
  DriverFiles found;
  for (const char* name :
       {"unique_id", "mem_info_vram_total", "mem_info_vis_vram_total", "mem_info_gtt_total"}) {
    if (const auto text = host.text(dir / name)) found.files[name] = *text;
  }
  read_ip_discovery(host, dir, found);
  return found;
}

void narrow_totals(Attributes& files, const Share& share) {
  for (const auto& [name, most] : {std::pair{"mem_info_vram_total", share.vram_bytes},
                                   std::pair{"mem_info_vis_vram_total", share.vram_bytes},
                                   std::pair{"mem_info_gtt_total", share.gtt_bytes}}) {
    if (!files.contains(name)) continue;
    std::string& text = files.at(name);
    const auto total = whole_number<uint64_t>(text.substr(0, text.find('\n')));
    text = fmt::format("{}\n", std::min(total.value_or(most), most));
  }
}

// Hardware's primary node and links are copied from the host, like those of any device.
void show_card_of_model(const fs::path& function, const DeviceNode& render, Device& gpu) {
  const uint32_t number = render.minor_number - model::kFirstRenderMinor;
  const DeviceNode card{.path = fmt::format("/dev/dri/card{}", number),
                        .major_number = render.major_number,
                        .minor_number = number};
  const fs::path dir = function / "drm" / fs::path(card.path).filename();
  show_class_device({"drm", dir, card}, gpu);
  show_link(dir / "device", function, gpu);
  const std::string by_path = "/dev/dri/by-path/pci-" + gpu.pci_address;
  show_link(by_path + "-card", card.path, gpu);
  show_link(by_path + "-render", render.path, gpu);
}

std::optional<fs::path> function_dir_of(const Sysfs& host, const Device& gpu) {
  const std::string on_bus = "bus/pci/devices/" + gpu.pci_address;
  if (gpu.model.empty()) return host.resolve(on_bus);
  const auto link = std::ranges::find(gpu.sysfs, on_bus, &SysfsEntry::path);
  if (link == gpu.sysfs.end()) return std::nullopt;
  return link->content;
}

}  // namespace

Result<> show_drm(const Sysfs& host, const policy::Policy& policy, Device& gpu) {
  const std::optional<fs::path> function = function_dir_of(host, gpu);
  const DeviceNode* render = render_node_of(gpu);
  if (!function || render == nullptr) return fail(gpu.name + ": it has left the PCI bus");

  DriverFiles shown = gpu.model.empty() ? read_driver_files(host, *function)
                                        : model::driver_files_of(gpu.properties);
  narrow_totals(shown.files, TRY(share_of(policy, gpu)));
  for (const auto& [name, text] : shown.files) show_file(*function / name, text, gpu);
  for (const auto& [name, target] : shown.links)
    show_link(*function / name, *function / target, gpu);
  for (const std::string_view name : kReadings) leave_out(*function / name, gpu);
  gpu.memory_attribute = *function / "mem_info_vram_used";
  if (!gpu.model.empty()) show_card_of_model(*function, *render, gpu);
  return {};
}

}  // namespace devgate::drivers::amd
