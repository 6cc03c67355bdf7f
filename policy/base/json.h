// The output of `--json`. It is plain ASCII, so that untrusted text cannot control a terminal.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace devgate {

using Json = nlohmann::ordered_json;

inline std::string json_document(const std::string& key, Json value) {
  const Json whole{{"version", 1}, {key, std::move(value)}};
  return whole.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

inline std::string json_line(const Json& value) {
  return value.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n";
}

}  // namespace devgate
