#include "drivers/amd/topology_source.h"

#include <algorithm>

namespace devgate::drivers::amd {
namespace {

namespace fs = std::filesystem;

Attributes files_of(const Model& model, std::span<Device* const> gpus) {
  if (model.topology == nullptr) return {};
  uint32_t last = model.first_number + 1;
  for (const Device* gpu : gpus) {
    for (const DeviceNode& node : gpu->nodes) {
      if (node.major_number == model.major_number) last = std::max(last, node.minor_number);
    }
  }
  return model.topology(last - model.first_number + 1, gpus.front()->faults);
}

}  // namespace

Topology topology_with(std::span<const Model> models, const Sysfs* host,
                       std::span<Device* const> gpus) {
  const auto model = std::ranges::find(models, gpus.front()->model, &Model::name);
  if (model == models.end()) {
    return Topology([host](const fs::path& file) { return host->text(kTopologyDir / file); });
  }
  return Topology([files = files_of(*model, gpus)](const fs::path& file) {
    const auto found = files.find(file);
    return found == files.end() ? std::nullopt : std::optional(found->second);
  });
}

}  // namespace devgate::drivers::amd
