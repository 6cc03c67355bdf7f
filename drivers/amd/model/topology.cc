#include "drivers/amd/model/topology.h"

#include <fmt/core.h>

#include <string_view>
#include <utility>
#include <vector>

namespace devgate::drivers::amd::model {
namespace {

using Keys = std::vector<std::pair<std::string_view, uint64_t>>;

constexpr uint64_t kCpuMegahertz = 2450;
constexpr uint64_t kCpuCores = 16;
constexpr uint64_t kHiveId = 0x6d6f'6465'6c00'0001;
constexpr uint64_t kCapability = 746'037'888;  // with AQL doorbells, SRAM ECC and SVM

struct Node {
  uint32_t gpu_id = 0;
  std::string_view name;
  Keys properties;
  std::string bank;
  std::vector<std::string> caches;
  std::vector<std::string> links;
};

std::string lines(const Keys& keys) {
  std::string text;
  for (const auto& [key, value] : keys) text += fmt::format("{} {}\n", key, value);
  return text;
}

std::string bank(uint64_t heap_type, uint64_t bytes, uint64_t width, uint64_t megahertz) {
  return lines({{"heap_type", heap_type},
                {"size_in_bytes", bytes},
                {"flags", 0},
                {"width", width},
                {"mem_clk_max", megahertz}});
}

std::string cache(uint64_t simd_id, uint64_t level, uint64_t kibibytes, uint64_t type,
                  std::string_view siblings) {
  return lines({{"processor_id_low", simd_id},
                {"level", level},
                {"size", kibibytes},
                {"cache_line_size", level == 1 ? 64 : 128},
                {"cache_lines_per_tag", 0},
                {"association", 0},
                {"latency", 0},
                {"type", type}}) +
         fmt::format("sibling_map {}\n", siblings);
}

// A link is PCIe if either end is the CPU, and otherwise xGMI.
std::string link(size_t from, size_t to, bool older_driver) {
  const bool pcie = from == 0 || to == 0;
  Keys keys{{"type", pcie ? 2 : 11},
            {"version_major", 0},
            {"version_minor", 0},
            {"node_from", from},
            {"node_to", to},
            {"weight", pcie ? 20 : 15},
            {"min_latency", 0},
            {"max_latency", 0},
            {"min_bandwidth", pcie ? 312 : 50'000},
            {"max_bandwidth", pcie ? 32'000 : 50'000},
            {"recommended_transfer_size", 0}};
  if (!older_driver) keys.emplace_back("recommended_sdma_engine_id_mask", 0);
  keys.emplace_back("flags", from == 0 ? 3 : 1);
  return lines(keys);
}

// The keys of every node. Those that describe a GPU are 0 on a CPU.
Keys common_keys(const Node& node, const Spec& spec, size_t index, uint64_t simd_id_base) {
  const auto if_gpu = [&](uint64_t value) { return node.gpu_id != 0 ? value : 0; };
  return {{"cpu_cores_count", node.gpu_id == 0 ? kCpuCores : 0},
          {"simd_count", if_gpu(uint64_t{spec.compute_units} * 4)},
          {"mem_banks_count", 1},
          {"caches_count", node.caches.size()},
          {"io_links_count", node.links.size()},
          {"p2p_links_count", 0},
          {"cpu_core_id_base", 0},
          {"simd_id_base", simd_id_base},
          {"max_waves_per_simd", if_gpu(8)},
          {"lds_size_in_kb", if_gpu(64)},
          {"gds_size_in_kb", 0},
          {"num_gws", if_gpu(64)},
          {"wave_front_size", if_gpu(64)},
          {"array_count", if_gpu(spec.array_count)},
          {"simd_arrays_per_engine", if_gpu(1)},
          {"cu_per_simd_array", if_gpu(spec.cu_per_simd_array)},
          {"simd_per_cu", if_gpu(4)},
          {"max_slots_scratch_cu", if_gpu(32)},
          {"gfx_target_version", if_gpu(spec.gfx_target_version)},
          {"vendor_id", if_gpu(0x1002)},
          {"device_id", if_gpu(spec.device_id)},
          {"location_id", if_gpu((spec.first_bus + index) << 8)},
          {"domain", 0},
          {"drm_render_minor", if_gpu(kFirstRenderMinor + index)},
          {"hive_id", if_gpu(kHiveId)},
          {"num_sdma_engines", if_gpu(kSdmaEngines)},
          {"num_sdma_xgmi_engines", if_gpu(spec.num_sdma_xgmi_engines)},
          {"num_sdma_queues_per_engine", if_gpu(8)},
          {"num_cp_queues", if_gpu(24)}};
}

Node cpu_node(const Spec& spec, size_t gpus, bool older_driver) {
  Node node{.bank = bank(0, kSystemMemoryBytes, 72, 3200)};
  for (size_t to = 1; to <= gpus; ++to) node.links.push_back(link(0, to, older_driver));
  node.properties = common_keys(node, spec, 0, 0);
  if (!older_driver) {
    node.properties.insert(node.properties.end(), {{"cwsr_size", 0}, {"ctl_stack_size", 0}});
  }
  node.properties.emplace_back("max_engine_clk_ccompute", kCpuMegahertz);
  return node;
}

Node gpu_node(const Spec& spec, size_t index, size_t gpus, bool older_driver) {
  constexpr uint64_t kData = 9;
  constexpr uint64_t kInstructions = 10;
  const uint64_t simd_id_base = 0x8000'1000 + index * 0x1000;
  Node node{.gpu_id = gpu_id_of(index),
            .name = spec.name,
            .bank = bank(1, spec.vram_bytes, spec.memory_width, spec.memory_megahertz),
            .caches = {cache(simd_id_base, 1, 16, kData, "1,0,0,0,0,0,0,0"),
                       cache(simd_id_base, 1, 32, kInstructions, "1,1,0,0,0,0,0,0"),
                       cache(simd_id_base, 2, spec.l2_kibibytes, kData, "1,1,1,1,1,1,1,1")}};
  for (size_t to = 0; to <= gpus; ++to) {
    if (to != index + 1) node.links.push_back(link(index + 1, to, older_driver));
  }
  Keys& keys = node.properties = common_keys(node, spec, index, simd_id_base);
  if (!older_driver) {
    keys.insert(keys.end(),
                {{"cwsr_size", spec.cwsr_size}, {"ctl_stack_size", spec.ctl_stack_size}});
  }
  keys.insert(keys.end(), {{"max_engine_clk_fcompute", spec.engine_megahertz},
                           {"local_mem_size", 0},
                           {"fw_version", spec.fw_version},
                           {"capability", kCapability},
                           {"debug_prop", spec.debug_prop},
                           {"sdma_fw_version", spec.sdma_fw_version},
                           {"unique_id", kHiveId + (uint64_t{node.gpu_id} << 8)}});
  if (!older_driver) keys.emplace_back("num_xcc", spec.num_xcc);
  keys.emplace_back("max_engine_clk_ccompute", kCpuMegahertz);
  return node;
}

void add_files(size_t number, const Node& node, Attributes& files) {
  const std::string dir = fmt::format("nodes/{}/", number);
  files[dir + "gpu_id"] = fmt::format("{}\n", node.gpu_id);
  files[dir + "name"] = fmt::format("{}\n", node.name);
  files[dir + "properties"] = lines(node.properties);
  files[dir + "mem_banks/0/properties"] = node.bank;
  for (size_t at = 0; at < node.caches.size(); ++at) {
    files[fmt::format("{}caches/{}/properties", dir, at)] = node.caches[at];
  }
  for (size_t at = 0; at < node.links.size(); ++at) {
    files[fmt::format("{}io_links/{}/properties", dir, at)] = node.links[at];
  }
}

void add_ip_block(std::string_view name, uint32_t id, const IpVersion& version, DriverFiles& to) {
  const std::string dir = fmt::format("ip_discovery/die/0/{}", id);
  to.links[fmt::format("ip_discovery/die/0/{}", name)] = dir;
  for (const auto& [file, value] : Keys{{"hw_id", id},
                                        {"num_instance", 0},
                                        {"major", version.major_number},
                                        {"minor", version.minor_number},
                                        {"revision", version.revision}}) {
    to.files[fmt::format("{}/0/{}", dir, file)] = fmt::format("{}\n", value);
  }
}

}  // namespace

std::map<std::string, std::string> topology_of(Chip chip, size_t gpus, bool older_driver) {
  const Spec& spec = spec_of(chip);
  Attributes files{
      {"generation_id", fmt::format("{}\n", gpus + 1)},
      {"system_properties", lines({{"platform_oem", 0}, {"platform_id", 0}, {"platform_rev", 1}})}};
  add_files(0, cpu_node(spec, gpus, older_driver), files);
  for (size_t index = 0; index < gpus; ++index) {
    add_files(index + 1, gpu_node(spec, index, gpus, older_driver), files);
  }
  return files;
}

ModelSysfs sysfs_of(Chip chip) {
  const Spec& spec = spec_of(chip);
  return {.driver = "amdgpu model",
          .driver_version = "linux-6.12",
          .function = {{"subsystem_vendor", "0x1002\n"},
                       {"subsystem_device", fmt::format("{:#06x}\n", spec.device_id)},
                       {"revision", fmt::format("{:#04x}\n", spec.pci_revision)},
                       {"product_name", chip == Chip::kMi210 ? "AMD Instinct MI210 (model)\n"
                                                             : "AMD Instinct MI300X (model)\n"},
                       {"vbios_version", "model\n"},
                       {"class", chip == Chip::kMi210 ? "0x038000\n" : "0x120000\n"}},
          .device_class = "drm",
          .prefix = "renderD",
          .node = {},
          .iommu_group = {},
          .module = {{"initstate", "live\n"}}};
}

DriverFiles driver_files_of(const Properties& gpu) {
  const Spec& spec = value_or(gpu, "device_id", 0) == kMi210.device_id ? kMi210 : kMi300X;
  DriverFiles made{.files = {{"unique_id", fmt::format("{:016x}\n", value_or(gpu, "unique_id", 0))},
                             {"mem_info_vram_total", fmt::format("{}\n", spec.vram_bytes)},
                             {"mem_info_vis_vram_total", fmt::format("{}\n", spec.vram_bytes)},
                             {"mem_info_gtt_total", fmt::format("{}\n", kSystemMemoryBytes / 2)}},
                   .links = {}};
  add_ip_block("GC", 11, spec.gc, made);
  add_ip_block("SDMA0", 42, spec.sdma, made);
  add_ip_block("NBIF", 108, spec.nbif, made);
  return made;
}

}  // namespace devgate::drivers::amd::model
