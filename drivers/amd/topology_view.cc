#include "drivers/amd/topology_view.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>

#include "drivers/amd/common/share.h"
#include "drivers/sysfs/sysfs_view.h"
#include "policy/base/number.h"

namespace devgate::drivers::amd {
namespace {

namespace fs = std::filesystem;

// The bits of `capability` that describe queues, doorbells, ECC, the revision and coherence. The
// others promise watch points, a debugger or SVM, which are refused, or are newer than this list.
constexpr uint64_t kShownCapabilities = 0x17f8'707d;

// The keys that remain when an APU's node is shown without its GPU.
constexpr std::array<std::string_view, 6> kCpuKeys{"cpu_cores_count",         "cpu_core_id_base",
                                                   "max_engine_clk_ccompute", "mem_banks_count",
                                                   "io_links_count",          "p2p_links_count"};

Agent narrowed(Agent agent, const Share& share) {
  if (share.compute_units) agent.cu_num = static_cast<uint32_t>(share.compute_units->length());
  agent.compute_units_per_sh = agent.cu_num / (agent.se_num * agent.shader_arrays_per_se);
  agent.vram_bytes = share.vram_bytes;
  agent.gtt_bytes = share.gtt_bytes;
  agent.queues =
      static_cast<uint32_t>(std::min<uint64_t>(share.queues, std::numeric_limits<uint32_t>::max()));
  agent.max_priority = share.max_priority;
  return agent;
}

// The numbers of engines, arrays and caches stay unchanged: a share is spread over them all, and
// runtimes divide by them. cwsr_size and ctl_stack_size stay too, since the driver dictates them.
// Where ROCm sizes a queue's save area from simd_count instead, the guard supplies a whole one.
void narrow(PropertyFile& gpu, const Agent& share) {
  const auto limit = [&](const std::string& key, uint64_t most) {
    gpu.change(key, std::min(gpu.get(key), most));
  };
  limit("simd_count", uint64_t{share.cu_num} * share.simds_per_cu);
  limit("num_cp_queues", share.queues);
  limit("local_mem_size", share.vram_bytes);
  gpu.change("capability", gpu.get("capability") & kShownCapabilities);
  for (const char* refused : {"capability2", "debug_prop", "num_gws"}) gpu.change(refused, 0);
}

void narrow(std::vector<PropertyFile>& banks, const PropertyFile& gpu, const Agent& share) {
  uint64_t left = share.vram_bytes;
  for (PropertyFile& bank : banks) {
    if (!is_vram(bank)) continue;
    if (!exports_buffers(gpu)) bank.change("heap_type", kFbPrivate);
    bank.change("size_in_bytes", std::min(bank.get("size_in_bytes"), left));
    left -= bank.get("size_in_bytes");
  }
}

void hide_gpu(PropertyFile& apu, std::vector<PropertyFile>& banks) {
  for (const auto& [key, value] : apu.values()) {
    if (std::ranges::count(kCpuKeys, key) == 0) apu.change(key, 0);
  }
  std::erase_if(banks, is_vram);
}

class View {
 public:
  View(const Topology& host, Device& holder) : host_(host), holder_(holder) {}

  // Add nodes in the host's order. `share` is empty for a node that shows only its CPUs.
  void add(TopologyNode node, std::optional<Agent> share) {
    numbers_.emplace(node.number, nodes_.size());
    nodes_.emplace_back(std::move(node), std::move(share));
  }

  Result<> show() {
    for (const char* file : {"generation_id", "system_properties"}) {
      write(file, TRY(host_.text(file)));
    }
    for (const auto& [node, share] : nodes_) TRY(show_node(node, share));
    return {};
  }

 private:
  void write(const fs::path& file, const std::string& text) {
    show_file(kTopologyDir / file, text, holder_);
  }

  void write_parts(std::string_view kind, std::span<const PropertyFile> parts, TopologyNode& node) {
    for (size_t index = 0; index < parts.size(); ++index) {
      write(part_file(node.dir(), kind, index), parts[index].text());
    }
    node.properties.change(fmt::format("{}_count", kind), parts.size());
  }

  Result<std::vector<PropertyFile>> links_of(const TopologyNode& node,
                                             std::string_view kind) const {
    std::vector<PropertyFile> kept;
    for (PropertyFile& link : TRY(host_.parts_of(node, kind))) {
      const auto to = link.values().find("node_to");
      if (to == link.values().end() || !numbers_.contains(to->second)) continue;
      // As behind a small BAR, no link leads from a CPU to VRAM that it cannot map.
      const auto& [target, share] = nodes_[numbers_.at(to->second)];
      if (node.gpu_id == 0 && share && !exports_buffers(target.properties)) continue;
      link.change("node_from", numbers_.at(node.number));
      link.change("node_to", numbers_.at(to->second));
      kept.push_back(std::move(link));
    }
    return kept;
  }

  Result<> show_node(const TopologyNode& node, const std::optional<Agent>& share) {
    TopologyNode shown{numbers_.at(node.number), share ? node.gpu_id : 0, node.properties};
    std::vector<PropertyFile> banks = TRY(host_.parts_of(node, "mem_banks"));
    std::string name = "\n";
    if (shown.gpu_id != node.gpu_id) {
      hide_gpu(shown.properties, banks);
    } else {
      name = TRY(host_.text(node.dir() / "name"));
      uint64_t index = 0;
      for (const std::string& cache : TRY(host_.texts_of(node, "caches"))) {
        write(part_file(shown.dir(), "caches", index++), cache);
      }
    }
    if (share) {
      narrow(shown.properties, *share);
      narrow(banks, node.properties, *share);
    }
    write_parts("mem_banks", banks, shown);
    for (const char* kind : {"io_links", "p2p_links"}) {
      write_parts(kind, TRY(links_of(node, kind)), shown);
    }
    write(shown.dir() / "name", name);
    write(shown.dir() / "gpu_id", fmt::format("{}\n", shown.gpu_id));
    write(shown.dir() / "properties", shown.properties.text());
    return {};
  }

  const Topology& host_;
  Device& holder_;
  std::vector<std::pair<TopologyNode, std::optional<Agent>>> nodes_;
  std::map<uint64_t, uint64_t> numbers_;  // host node number -> sandbox node number
};

// A model gets its PCI address with the grant. SMI libraries match that with the topology's.
void move_to_own_address(Device& model, PropertyFile& properties) {
  const std::string& address = model.pci_address;  // DDDD:BB:00.0
  const auto field = [&](size_t at, size_t digits) {
    return whole_number<uint64_t>(address.substr(at, digits), 16).value_or(0);
  };
  for (const auto& [key, value] :
       {std::pair{"domain", field(0, 4)}, std::pair{"location_id", field(5, 2) << 8U}}) {
    properties.change(key, value);
    model.properties[key] = value;
  }
}

bool describes(const TopologyNode& node, const Device& gpu) {
  return node.gpu_id != 0 && node.gpu_id == value_or(gpu.properties, "gpu_id", 0) &&
         node.properties.get("drm_render_minor") == value_or(gpu.properties, "drm_render_minor", 0);
}

}  // namespace

Result<> show_shares(const Topology& host, const policy::Policy& policy,
                     std::span<Device* const> gpus) {
  View view(host, *gpus.front());
  uint32_t found = 0;
  for (TopologyNode& node : TRY(host.nodes())) {
    const auto granted =
        std::ranges::find_if(gpus, [&](const Device* gpu) { return describes(node, *gpu); });
    if (granted != gpus.end()) {
      Device& gpu = **granted;
      if (!gpu.model.empty()) move_to_own_address(gpu, node.properties);
      Agent share = narrowed(TRY(agent_of(gpu.properties)), TRY(share_of(policy, gpu)));
      share.index = found++;
      gpu.agent = attributes_of(share);
      view.add(std::move(node), std::move(share));
    } else if (node.gpu_id == 0 || node.properties.get("cpu_cores_count") > 0) {
      view.add(std::move(node), std::nullopt);
    }
  }
  if (found != gpus.size()) {
    return fail(fmt::format("/sys/{}: a granted GPU has left it", kTopologyDir));
  }
  // A model has only its per-device nodes in /sys so far.
  for (const DeviceNode& node : gpus.front()->nodes) {
    if (node.path == "/dev/kfd") show_class_device({"kfd", kKfdDir, node}, *gpus.front());
  }
  return view.show();
}

}  // namespace devgate::drivers::amd
