#include "drivers/amd/probe.h"

#include <fmt/core.h>

#include <algorithm>

#include "drivers/amd/common/render_node.h"
#include "policy/base/extent.h"

namespace devgate::drivers::amd {
namespace {

// The partitions of one GPU differ, at most, in their PCI function number.
bool share_a_slot(const PropertyFile& one, const PropertyFile& other) {
  return one.get("domain") == other.get("domain") &&
         one.get("location_id") >> 3U == other.get("location_id") >> 3U;
}

Result<uint64_t> vram_of(const Topology& topology, const TopologyNode& node) {
  uint64_t total = 0;
  for (const PropertyFile& bank : TRY(topology.parts_of(node, "mem_banks"))) {
    const auto sum = checked_add(total, is_vram(bank) ? bank.get("size_in_bytes") : 0);
    if (!sum) return fail("the sizes of its memory banks overflow");
    total = *sum;
  }
  return total;
}

}  // namespace

Result<> probe(const Topology& topology, Device& gpu) {
  const DeviceNode* render = render_node_of(gpu);
  if (render == nullptr) return fail("its profile names no render node");

  std::vector<TopologyNode> gpus = TRY(topology.nodes());
  std::erase_if(gpus, [](const TopologyNode& node) { return node.gpu_id == 0; });
  const auto own = std::ranges::find(gpus, render->minor_number, [](const TopologyNode& node) {
    return node.properties.get("drm_render_minor");
  });
  if (own == gpus.end()) {
    return fail(fmt::format("the compute driver (KFD) does not list it: no node in /sys/{} has {}",
                            kTopologyDir, render->path));
  }

  const auto partitions = std::ranges::count_if(gpus, [&](const TopologyNode& node) {
    return share_a_slot(node.properties, own->properties);
  });
  if (partitions > 1) {
    return fail(
        fmt::format("it is split into {} partitions, and only whole GPUs are served", partitions));
  }
  const uint64_t vram_bytes = TRY(vram_of(topology, *own));
  if (own->properties.get("cpu_cores_count") > 0 || vram_bytes == 0) {
    return fail("it is an APU, and only GPUs with memory of their own are served");
  }
  // The gfx11 scheduler pins each queue's write index, which fails for imitated GTT.
  constexpr uint64_t kGfx11 = 110000;
  if (own->properties.get("gfx_target_version") >= kGfx11 && !exports_buffers(own->properties)) {
    return fail("a GPU from gfx11 on needs Linux 6.5 or later");
  }

  gpu.properties = own->properties.values();
  gpu.properties["gpu_id"] = own->gpu_id;
  gpu.properties["vram_bytes"] = vram_bytes;
  auto agent = agent_of(gpu.properties);
  if (!agent) {
    return fail(
        fmt::format("/sys/{}/{}: {}", kTopologyDir, own->dir().native(), agent.error().message));
  }
  agent->index = static_cast<uint32_t>(own - gpus.begin());
  gpu.agent = attributes_of(*agent);
  return {};
}

}  // namespace devgate::drivers::amd
