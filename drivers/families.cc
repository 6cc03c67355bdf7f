#include "drivers/families.h"

#include <algorithm>
#include <array>

#include "drivers/tpu/model.h"

namespace devgate {
namespace {

constexpr std::array kModels{
    Model{"sim:tpu-v4", "tpu-v4", 121,
          [](ModelHost& host) { return tpu::make_model(tpu::Chip::kV4, host); }},
    Model{"sim:tpu-v4lite", "tpu-v4lite", 121,
          [](ModelHost& host) { return tpu::make_model(tpu::Chip::kV4Lite, host); }},
};

}  // namespace

std::span<const Model> built_in_models() { return kModels; }

const Model* find_model(std::string_view name) {
  const auto* found = std::ranges::find(kModels, name, &Model::name);
  return found == kModels.end() ? nullptr : found;
}

}  // namespace devgate
