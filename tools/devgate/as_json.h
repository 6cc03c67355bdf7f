// What the operator's commands print with --json.
#pragma once

#include "policy/base/json.h"
#include "tools/common/admin.h"

namespace devgate::cli {

Json as_json(const broker::SandboxChange& change);
Json as_json(const lease::DeviceStatus& device);
Json as_json(const broker::SandboxState& sandbox);

template <class Item>
Json as_json(const std::vector<Item>& items) {
  Json all = Json::array();
  for (const Item& item : items) all.push_back(as_json(item));
  return all;
}

}  // namespace devgate::cli
