// Loading profiles and policies from text, and a small profile to try rules on.
#pragma once

#include <fmt/core.h>

#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "drivers/families.h"
#include "policy/rules/catalog.h"
#include "tests/unit/support/catch.h"

namespace devgate::test {

inline constexpr std::string_view kToyProfile = R"(version = 1
name = "toy"
summary = "A device for tests"
node.main = { path = "/dev/toy{n}", descriptor = "main" }
descriptor.main = {}
[region]
regs = { on = "main", offset = 0, size = "64 KiB", access = "read-write", io = "mmap" }
rom = { on = "main", offset = 0x10000, size = 4096, access = "read", io = "mmap" }
[region.far]
on = "main"
offset = 0x20000
shown_at = 0x100_0000_0000
size = 0x4000
access = "read-write"
io = "pread"
[ioctl]
PING = { on = "main", request = 1, argument = "none" }
[ioctl.GET]
on = "main"
request = 2
argument = "out"
size = 8
field.x = { offset = 0, type = "u64" }
[ioctl.SET]
on = "main"
request = 3
argument = "in"
size = 24
field.a = { offset = 0, type = "u8" }
field.b = { offset = 2, type = "u16" }
field.c = { offset = 4, type = "u32" }
field.start = { offset = 8, type = "u64" }
field.length = { offset = 16, type = "u64" }
)";

// Each text starts on line 3 of its file, in the section of the toy profile.
inline policy::Sources toy_sources(const std::vector<std::string>& layers) {
  policy::Sources sources{.profiles = {{"toy.toml", std::string(kToyProfile)}}};
  for (const std::string& text : layers) {
    sources.policies.push_back(
        {fmt::format("layer{}.toml", sources.policies.size() + 1), "version = 1\n[toy]\n" + text});
  }
  return sources;
}

// The shipped files, and an operator's on top.
inline policy::Sources shipped(const std::string& overrides = "") {
  policy::Sources sources = drivers::built_in_sources();
  sources.policies.push_back({"site.toml", "version = 1\n" + overrides});
  return sources;
}

inline std::unique_ptr<const policy::Catalog> load(const policy::Sources& sources) {
  auto catalog = policy::Catalog::load_lazily(sources);
  if (!catalog) FAIL(catalog.error().message);
  return std::move(*catalog);
}

// The same few are asked for again and again, by each round of a property and each input of a
// fuzzer.
inline std::shared_ptr<const policy::Catalog> load_remembered(const policy::Sources& sources) {
  static std::map<std::string, std::shared_ptr<const policy::Catalog>> known;
  std::string key;
  for (const auto* files : {&sources.profiles, &sources.policies}) {
    for (const Source& file : *files)
      key.append(file.name).append(file.shipped ? "\f+" : "\f-").append(file.text);
    key += '\v';
  }
  if (const auto found = known.find(key); found != known.end()) return found->second;
  if (known.size() == 16) known.clear();
  return known.emplace(std::move(key), load(sources)).first->second;
}

// One profile's policy, with the catalog that it points into.
class Loaded {
 public:
  explicit Loaded(const policy::Sources& sources, std::string_view profile = "toy")
      : catalog_(load_remembered(sources)), policy_(catalog_->find(profile)) {
    REQUIRE(policy_ != nullptr);
  }

  const policy::Policy& policy() const { return *policy_; }
  const policy::Ioctl& ioctl(std::string_view name) const {
    return named(policy_->profile.ioctls, name);
  }
  const policy::WindowTable& windows(std::string_view descriptor = "main") const {
    const auto& kinds = policy_->profile.descriptors;
    return policy_->windows.at(static_cast<size_t>(&named(kinds, descriptor) - kinds.data()));
  }
  Checked<Rule> decide(std::string_view name) const { return policy_->decide_request(ioctl(name)); }

  template <class T>
  static const T& named(const std::vector<T>& all, std::string_view name) {
    const auto found = std::ranges::find(all, name, &T::name);
    if (found == all.end()) FAIL("nothing is named " << name);
    return *found;
  }

 private:
  std::shared_ptr<const policy::Catalog> catalog_;
  const policy::Policy* policy_;
};

// "file:line: cause". The column is left out, so that rows can be reworded.
inline std::string fault_of(const policy::Sources& sources) {
  const auto catalog = policy::Catalog::load_lazily(sources);
  if (catalog) return "accepted";
  std::string message = catalog.error().message;
  const size_t end = message.find(": ");
  const size_t column = message.rfind(':', end - 1);
  return column == std::string::npos ? message : message.erase(column, end - column);
}

// "ok", or the rule and errno of a refusal. An errno of the driver's own has the rule "driver".
template <class T>
std::string verdict(const Checked<T>& result) {
  if (result) return "ok";
  const Rule& rule = result.error().rule;
  return fmt::format("{} {}", rule.id.empty() ? "driver" : rule.id, strerrorname_np(rule.error));
}

template <class T>
std::string detail_of(const Checked<T>& result) {
  return result ? "ok" : result.error().detail;
}

}  // namespace devgate::test
