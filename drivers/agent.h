// A device as an HSA runtime would describe it. gate.proto says what each field holds.
#pragma once

#include <cstdint>
#include <string>

namespace devgate {

struct Agent {
  uint32_t index = 0;
  std::string type;
  std::string name;
  std::string gfxip;
  uint32_t max_wave_size = 0;
  uint32_t max_queue_size = 0;
  uint32_t cu_num = 0;
  uint32_t simds_per_cu = 0;
  uint32_t se_num = 0;
  uint32_t shader_arrays_per_se = 0;
  uint32_t waves_per_cu = 0;
  uint32_t compute_units_per_sh = 0;
  uint32_t wave_slots_per_simd = 0;
  uint32_t pci_domain = 0;
  uint32_t pci_location_id = 0;

  uint32_t gpu_id = 0;
  uint64_t vram_bytes = 0;
  uint64_t gtt_bytes = 0;
  uint32_t queues = 0;
  uint32_t max_priority = 0;
};

}  // namespace devgate
