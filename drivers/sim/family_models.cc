// The entry point of libdevgate-sim.so.
#include "drivers/families.h"
#include "drivers/family_parts.h"

namespace devgate::drivers {
namespace {

std::unique_ptr<Backend> make_named_model(std::string_view name, ModelHost& host,
                                          const ModelSettings& settings) {
  static constexpr auto kMakers = of_every_model(
      +[](const ModelEntry& each) { return std::pair(each.info.name, each.make.value); });
  for (const auto& [known, make] : kMakers) {
    if (known == name && make != nullptr) return make(host, settings);
  }
  return nullptr;
}

}  // namespace

extern "C" const MakeModel kMakeModel = &make_named_model;

}  // namespace devgate::drivers
