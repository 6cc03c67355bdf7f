#include "proxy/ring/device_list.h"

#include <fmt/format.h>

namespace devgate {
namespace {

std::string agent_line(const Agent& agent) {
  const std::initializer_list<uint64_t> numbers{agent.index,
                                                agent.max_wave_size,
                                                agent.max_queue_size,
                                                agent.cu_num,
                                                agent.simds_per_cu,
                                                agent.se_num,
                                                agent.shader_arrays_per_se,
                                                agent.waves_per_cu,
                                                agent.compute_units_per_sh,
                                                agent.wave_slots_per_simd,
                                                agent.pci_domain,
                                                agent.pci_location_id,
                                                agent.gpu_id,
                                                agent.vram_bytes,
                                                agent.gtt_bytes,
                                                agent.queues,
                                                agent.max_priority};
  return fmt::format("agent\t{}\t{}\t{}\t{}\n", agent.type, agent.name, agent.gfxip,
                     fmt::join(numbers, "\t"));
}

}  // namespace

std::string list_devices(Devices devices) {
  std::string text;
  for (const auto& granted : devices) {
    const Device& device = granted->description();
    const Profile& profile = granted->policy().profile;
    text += fmt::format("device\t{}\t{}\t{:d}\t{}\t{}\t{}\n", device.name, device.profile,
                        !device.model.empty(), device.pci_address, device.pci_id, device.numa_node);
    if (device.agent) text += agent_line(*device.agent);
    for (const DeviceNode& node : device.nodes) text += fmt::format("node\t{}\n", node.path);
    for (const Region& region : profile.regions) {
      text +=
          fmt::format("region\t{}\t{}\t{}\t{}\n", region.name, profile.descriptors[region.on].name,
                      region.shown_at, region.offsets.length());
    }
  }
  return text;
}

}  // namespace devgate
