#pragma once

#include "devgate/v1/gate.pb.h"
#include "drivers/device.h"

namespace devgate {

inline void describe_agent(const Agent& agent, v1::Agent& message) {
  message.set_index(agent.index);
  message.set_type(agent.type);
  message.set_name(agent.name);
  message.set_gfxip(agent.gfxip);
  message.set_max_wave_size(agent.max_wave_size);
  message.set_max_queue_size(agent.max_queue_size);
  message.set_cu_num(agent.cu_num);
  message.set_simds_per_cu(agent.simds_per_cu);
  message.set_se_num(agent.se_num);
  message.set_shader_arrays_per_se(agent.shader_arrays_per_se);
  message.set_waves_per_cu(agent.waves_per_cu);
  message.set_compute_units_per_sh(agent.compute_units_per_sh);
  message.set_wave_slots_per_simd(agent.wave_slots_per_simd);
  message.set_pci_domain(agent.pci_domain);
  message.set_pci_location_id(agent.pci_location_id);
  message.set_gpu_id(agent.gpu_id);
  message.set_vram_bytes(agent.vram_bytes);
  message.set_gtt_bytes(agent.gtt_bytes);
  message.set_queues(agent.queues);
  message.set_max_priority(agent.max_priority);
}

inline void describe_device(const Device& device, v1::Device& message) {
  message.set_name(device.name);
  message.set_profile(device.profile);
  message.set_model(!device.model.empty());
  message.set_pci_address(device.pci_address);
  message.set_pci_id(device.pci_id);
  message.set_numa_node(device.numa_node);
  for (const DeviceNode& node : device.nodes) message.add_nodes(node.path);
  if (device.agent) describe_agent(*device.agent, *message.mutable_agent());
}

}  // namespace devgate
