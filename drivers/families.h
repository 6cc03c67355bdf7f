// The one list of what is built in.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "drivers/backend.h"
#include "drivers/model_host.h"
#include "policy/catalog.h"

namespace devgate {

struct Model {
  std::string_view name;
  std::string_view profile;
  uint32_t major_number = 0;
  std::unique_ptr<Backend> (*make)(ModelHost&) = nullptr;
};

std::span<const Model> built_in_models();
const Model* find_model(std::string_view name);

// The shipped profiles and their default policies.
Sources built_in_sources();

}  // namespace devgate
