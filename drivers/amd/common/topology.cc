#include "drivers/amd/common/topology.h"

#include <fmt/core.h>

#include <algorithm>

#include "policy/base/number.h"

namespace devgate::drivers::amd {
namespace {

namespace fs = std::filesystem;

tl::unexpected<Error> malformed(const fs::path& file, std::string_view how) {
  return fail(fmt::format("/sys/{}/{}: {}", kTopologyDir, file.native(), how));
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(text.size(), line.size() + 1));
  return line;
}

Result<PropertyFile> parse_file(const fs::path& file, std::string_view text) {
  auto parsed = PropertyFile::parse(text);
  if (!parsed) return malformed(file, parsed.error().message);
  return parsed;
}

}  // namespace

Result<PropertyFile> PropertyFile::parse(std::string_view text) {
  PropertyFile file;
  while (!text.empty()) {
    const std::string_view line = take_line(text);
    const size_t space = line.find(' ');
    const auto value = whole_number<uint64_t>(line.substr(space + 1));
    if (space == 0 || space == std::string_view::npos || !value) {
      return fail(fmt::format("line {}: expected KEY NUMBER", file.keys_.size() + 1));
    }
    const std::string& key = file.keys_.emplace_back(line.substr(0, space));
    if (!file.values_.emplace(key, *value).second) {
      return fail(fmt::format("line {}: its key comes twice", file.keys_.size()));
    }
  }
  if (file.keys_.empty()) return fail("it is empty");
  return file;
}

void PropertyFile::change(const std::string& key, uint64_t value) {
  if (values_.contains(key)) values_[key] = value;
}

std::string PropertyFile::text() const {
  std::string text;
  for (const std::string& key : keys_) text += fmt::format("{} {}\n", key, values_.at(key));
  return text;
}

Result<std::string> Topology::text(const fs::path& file) const {
  auto content = read_(file);
  if (!content) return malformed(file, "it cannot be opened");
  return std::move(*content);
}

// The files of a denied GPU can be opened but not read, so they appear empty.
Result<std::vector<TopologyNode>> Topology::nodes() const {
  std::vector<TopologyNode> nodes;
  for (uint64_t number = 0;; ++number) {
    TopologyNode node{number};
    const auto id_text = read_(node.dir() / "gpu_id");
    if (!id_text) return nodes;
    if (id_text->empty()) continue;
    const auto id =
        whole_number<uint64_t>(std::string_view(*id_text).substr(0, id_text->find('\n')));
    if (!id) return malformed(node.dir() / "gpu_id", "expected a number");
    node.gpu_id = *id;
    const fs::path file = node.dir() / "properties";
    node.properties = TRY(parse_file(file, TRY(text(file))));
    nodes.push_back(std::move(node));
  }
}

Result<std::vector<std::string>> Topology::texts_of(const TopologyNode& node,
                                                    std::string_view kind) const {
  std::vector<std::string> texts;
  const uint64_t count = node.properties.get(fmt::format("{}_count", kind));
  while (texts.size() < count) {
    texts.push_back(TRY(text(part_file(node.dir(), kind, texts.size()))));
  }
  return texts;
}

Result<std::vector<PropertyFile>> Topology::parts_of(const TopologyNode& node,
                                                     std::string_view kind) const {
  const std::vector<std::string> texts = TRY(texts_of(node, kind));
  std::vector<PropertyFile> parts;
  for (size_t index = 0; index < texts.size(); ++index) {
    if (texts[index].empty() && kind.ends_with("_links")) continue;
    parts.push_back(TRY(parse_file(part_file(node.dir(), kind, index), texts[index])));
  }
  return parts;
}

fs::path part_file(const fs::path& node_dir, std::string_view kind, uint64_t index) {
  return node_dir / kind / std::to_string(index) / "properties";
}

}  // namespace devgate::drivers::amd
