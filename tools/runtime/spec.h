// Reading the OCI runtime's JSON. A value of the wrong type throws, which fails the command.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>

#include "policy/base/json_integer.h"
#include "proxy/os/files.h"

namespace devgate::runtime {

using Json = nlohmann::json;

// Gives null, which iterates as empty, if any key is absent.
template <class... Keys>
const Json& member(const Json& object, const char* key, Keys... deeper) {
  static const Json absent;
  const auto found = object.find(key);
  if (found == object.end()) return absent;
  if constexpr (sizeof...(deeper) == 0) {
    return *found;
  } else {
    return member(*found, deeper...);
  }
}

template <class T, class... Keys>
T member_or(const T& otherwise, const Json& object, Keys... keys) {
  const Json& found = member(object, keys...);
  if (found.is_null()) return otherwise;
  if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    return integer_in<T>(found);
  } else {
    return found.get<T>();
  }
}

template <class... Keys>
std::string text_of(const Json& object, Keys... keys) {
  return member_or(std::string(), object, keys...);
}

bool lists(const Json& array, std::string_view text);

Result<Json> parse_object(const std::string& text, const std::string& name);
Result<Json> read_object(const std::string& path);

struct Bundle {
  std::filesystem::path dir;  // absolute; relative paths in `spec` count from it
  Json spec;

  std::filesystem::path root() const { return dir / text_of(spec, "root", "path"); }
};

bool is_bind(const Json& mount);
bool is_read_only(const Json& mount);
std::filesystem::path destination_of(const Json& mount);

}  // namespace devgate::runtime
