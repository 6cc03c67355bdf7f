#include "drivers/amd/common/agent.h"

#include <fmt/core.h>

#include <limits>

#include "policy/base/text.h"

namespace devgate::drivers::amd {
namespace {

constexpr uint32_t kMaxQueueSize = 128 * 1024;  // packets; a constant of the runtime

// Counts are capped so that the product of any two fits a field.
constexpr uint32_t kMaxCount = std::numeric_limits<uint16_t>::max();
constexpr uint32_t kMaxNumber = std::numeric_limits<uint32_t>::max();

Result<uint32_t> read(const Properties& gpu, const std::string& key, uint32_t least = 1,
                      uint32_t most = kMaxCount) {
  const auto found = gpu.find(key);
  if (found == gpu.end()) return fail(key + " is missing");
  if (found->second < least || found->second > most) {
    return fail(fmt::format("{} is {}; expected {} to {}", key, found->second, least, most));
  }
  return static_cast<uint32_t>(found->second);
}

}  // namespace

Result<Agent> agent_of(const Properties& gpu) {
  Agent agent;
  agent.type = "GPU";
  const uint32_t version = TRY(read(gpu, "gfx_target_version", 1, kMaxNumber));
  agent.gfxip = fmt::format("gfx{}", version / 10000);
  agent.name = fmt::format("{}{:x}{:x}", agent.gfxip, version / 100 % 100, version % 100);
  agent.max_wave_size = TRY(read(gpu, "wave_front_size"));
  agent.max_queue_size = kMaxQueueSize;

  agent.simds_per_cu = TRY(read(gpu, "simd_per_cu"));
  agent.cu_num = TRY(read(gpu, "simd_count", agent.simds_per_cu)) / agent.simds_per_cu;
  agent.shader_arrays_per_se = TRY(read(gpu, "simd_arrays_per_engine"));
  agent.se_num =
      TRY(read(gpu, "array_count", agent.shader_arrays_per_se)) / agent.shader_arrays_per_se;
  agent.compute_units_per_sh = agent.cu_num / (agent.se_num * agent.shader_arrays_per_se);
  agent.wave_slots_per_simd = TRY(read(gpu, "max_waves_per_simd"));
  agent.waves_per_cu = agent.wave_slots_per_simd * agent.simds_per_cu;

  agent.pci_domain = TRY(read(gpu, "domain", 0, kMaxNumber));
  agent.pci_location_id = TRY(read(gpu, "location_id", 0));
  agent.gpu_id = TRY(read(gpu, "gpu_id"));
  agent.vram_bytes = value_or(gpu, "vram_bytes", 0);
  return agent;
}

AttributeMap attributes_of(const Agent& agent) {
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

Columns agent_columns(const AttributeMap& agent) {
  if (!agent.contains("gfxip")) return {};
  const auto text = [&](const char* name) { return attribute<std::string>(agent, name); };
  const auto number = [&](const char* name) { return attribute<uint64_t>(agent, name); };
  const auto digits = [&](const char* name) { return std::to_string(number(name)); };
  const uint64_t place = number("pci_location_id");
  return {{"INDEX", digits("index")},
          {"TYPE", text("type")},
          {"NAME", text("name")},
          {"GFXIP", text("gfxip")},
          {"VRAM", format_bytes(number("vram_bytes"))},
          {"CUS", digits("cu_num")},
          {"SIMDS/CU", digits("simds_per_cu")},
          {"SES", digits("se_num")},
          {"ARRAYS/SE", digits("shader_arrays_per_se")},
          {"CUS/ARRAY", digits("compute_units_per_sh")},
          {"WAVE", digits("max_wave_size")},
          {"WAVES/CU", digits("waves_per_cu")},
          {"WAVES/SIMD", digits("wave_slots_per_simd")},
          {"QUEUE", digits("max_queue_size")},
          {"LOCATION", fmt::format("{:04x}:{:02x}:{:02x}.{}", number("pci_domain"), place >> 8U,
                                   (place >> 3U) & 0x1fU, place & 7U)}};
}

}  // namespace devgate::drivers::amd
