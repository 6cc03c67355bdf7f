// What the operator's commands print with --json.
#pragma once

#include "policy/json.h"
#include "tools/cli/admin.h"

namespace devgate {

Json as_json(const SandboxChange& change);
Json as_json(const DeviceStatus& device);
Json as_json(const SandboxState& sandbox);

template <class Item>
Json as_json(const std::vector<Item>& items) {
  Json all = Json::array();
  for (const Item& item : items) all.push_back(as_json(item));
  return all;
}

}  // namespace devgate
