#include "tools/runtime/spec.h"

#include <algorithm>

namespace devgate::runtime {

bool lists(const Json& array, std::string_view text) {
  return std::ranges::any_of(
      array, [&](const Json& item) { return item.get_ref<const std::string&>() == text; });
}

Result<Json> parse_object(const std::string& text, const std::string& name) {
  Json parsed = Json::parse(text, nullptr, false);
  if (!parsed.is_object()) return fail(name + ": not a JSON object");
  return parsed;
}

Result<Json> read_object(const std::string& path) {
  return parse_object(TRY(explain(os::read_file(AT_FDCWD, path), path)), path);
}

bool is_bind(const Json& mount) {
  const Json& options = member(mount, "options");
  return text_of(mount, "type") == "bind" || lists(options, "bind") || lists(options, "rbind");
}

// The last of these options wins.
bool is_read_only(const Json& mount) {
  bool read_only = false;
  for (const Json& option : member(mount, "options")) {
    if (option == "ro" || option == "rw" || option == "rrw") read_only = option == "ro";
  }
  return read_only;
}

std::filesystem::path destination_of(const Json& mount) {
  const std::filesystem::path root = "/";
  return (root / text_of(mount, "destination") / "").lexically_normal().parent_path();
}

}  // namespace devgate::runtime
