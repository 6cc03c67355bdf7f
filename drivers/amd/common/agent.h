// Converts the driver's properties of a GPU to the description that an HSA runtime would give.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "drivers/api/family.h"
#include "policy/base/result.h"

namespace devgate::drivers::amd {

// gate.proto says what each field holds.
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

// The keys and numbers of a topology's `properties` file.
using Properties = std::map<std::string, uint64_t>;

inline uint64_t value_or(const Properties& properties, const std::string& key, uint64_t absent) {
  const auto found = properties.find(key);
  return found == properties.end() ? absent : found->second;
}

// Describes the whole GPU. Fails if a required property is missing or invalid.
Result<Agent> agent_of(const Properties& gpu);

// By the names of gate.proto.
AttributeMap attributes_of(const Agent& agent);
Columns agent_columns(const AttributeMap& agent);

}  // namespace devgate::drivers::amd
