#include "drivers/amd/topology_source.h"

#include <algorithm>

#include "drivers/families.h"

namespace devgate::amd {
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

Topology topology_with(const Sysfs* host, std::span<Device* const> gpus) {
  const Model* model = find_model(gpus.front()->model);
  if (model == nullptr) {
    return Topology([host](const fs::path& file) { return host->text(kTopologyFolder / file); });
  }
  return Topology([files = files_of(*model, gpus)](const fs::path& file) {
    const auto found = files.find(file);
    return found == files.end() ? std::nullopt : std::optional(found->second);
  });
}

}  // namespace devgate::amd
