// Converts the driver's properties of a GPU to the description that an HSA runtime would give.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "drivers/agent.h"
#include "policy/result.h"

namespace devgate::amd {

// The keys and numbers of a topology's `properties` file.
using Properties = std::map<std::string, uint64_t>;

inline uint64_t value_or(const Properties& properties, const std::string& key, uint64_t absent) {
  const auto found = properties.find(key);
  return found == properties.end() ? absent : found->second;
}

// Describes the whole GPU. Fails if a required property is missing or invalid.
Result<Agent> agent_of(const Properties& gpu);

}  // namespace devgate::amd
