#include "tools/cli/as_json.h"

#include "tools/cli/progress.h"

namespace devgate {
namespace {

Json as_json(const Agent& agent) {
  return {{"index", agent.index},
          {"type", agent.type},
          {"name", agent.name},
          {"gfxip", agent.gfxip},
          {"max_wave_size", agent.max_wave_size},
          {"max_queue_size", agent.max_queue_size},
          {"cu_num", agent.cu_num},
          {"simds_per_cu", agent.simds_per_cu},
          {"se_num", agent.se_num},
          {"shader_arrays_per_se", agent.shader_arrays_per_se},
          {"waves_per_cu", agent.waves_per_cu},
          {"compute_units_per_sh", agent.compute_units_per_sh},
          {"wave_slots_per_simd", agent.wave_slots_per_simd},
          {"pci_domain", agent.pci_domain},
          {"pci_location_id", agent.pci_location_id},
          {"gpu_id", agent.gpu_id},
          {"vram_bytes", agent.vram_bytes},
          {"gtt_bytes", agent.gtt_bytes},
          {"queues", agent.queues},
          {"max_priority", agent.max_priority}};
}

}  // namespace

Json as_json(const SandboxChange& change) {
  return {{"id", change.id},
          {"tenant", change.tenant},
          {"applied", change.applied},
          {"unreachable", change.unreachable},
          {"problem", change.problem}};
}

Json as_json(const DeviceStatus& device) {
  return {{"name", device.name},
          {"kind", device.kind},
          {"model", device.model},
          {"pci_addresses", device.pci_addresses},
          {"pci_id", device.pci_id},
          {"driver", device.driver},
          {"driver_version", device.driver_version},
          {"iommu_group", device.iommu_group},
          {"uuid", device.uuid},
          {"numa_node", device.numa_node},
          {"nodes", device.nodes},
          {"state", device.state},
          {"holder", device.holder},
          {"tenant", device.tenant},
          {"detail", device.detail},
          {"seconds", device.seconds},
          {"caveats", device.caveats},
          {"out_of_service", device.out_of_service},
          {"seats", device.seats},
          {"link_group", device.link_group},
          {"advertised", device.advertised},
          {"agent", device.agent ? as_json(*device.agent) : Json()}};
}

Json as_json(const SandboxState& sandbox) {
  return {{"id", sandbox.record.id},
          {"tenant", sandbox.record.tenant},
          {"container", sandbox.record.container},
          {"pod", sandbox.record.pod},
          {"worker_version", sandbox.record.release},
          {"policy_digest", sandbox.record.policy_digest},
          {"devices", inventory_names(sandbox)},
          {"pinned_bytes", sandbox.counters.pinned_bytes},
          {"calls", sandbox.counters.calls},
          {"denials", sandbox.counters.denials},
          {"audit_log", sandbox.record.audit_log},
          {"damage", sandbox.damage}};
}

}  // namespace devgate
