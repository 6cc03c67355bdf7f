#include "policy/rules/canonical_policy.h"

#include <fmt/core.h>
#include <sha2.h>

#include <algorithm>
#include <array>
#include <bit>
#include <set>

#include "policy/base/spelling.h"
#include "policy/rules/catalog.h"
#include "policy/rules/readers.h"

namespace devgate::policy {
namespace {

std::string counted(std::string_view text) { return fmt::format("{}:{}", text.size(), text); }

// The document's reader bounds the depth of this recursion.
std::string canonical(const Value& value, const Value& parent) {
  std::string text;
  if (const auto number = value.number()) return std::to_string(*number);
  if (const auto words = value.text()) {
    return counted(parse_pci_address(*words).value_or(std::string(*words)));
  }
  if (value.key() == "pci_ids" && value.items()) {
    for (const std::string& id : read_pci_ids(value).value_or(std::vector<std::string>()))
      text += counted(id) + ",";
    return "[" + text + "]";
  }
  if (const auto items = value.items()) {
    for (const Value& item : *items) text += canonical(item, value) + ",";
    return "[" + text + "]";
  }
  if (const auto entries = value.entries()) {
    for (const Value& entry : *entries)
      text += counted(entry.key()) + canonical(entry, value) + ",";
    return "{" + text + "}";
  }
  return parent.flag(value.key()).value_or(false) ? "true" : "false";
}

// The catalog has already validated the table, so nothing here can fail.
std::span<const Value> entries(const Value& table) {
  return table.entries().value_or(std::span<const Value>());
}

void apply(const Value& section, const std::string& profile, CanonicalPolicy& canonical_parts) {
  const auto name = [&](std::string_view kind, std::string_view id) {
    return fmt::format("{}.{}.{}", profile, kind, id);
  };
  if (const Value* removed = section.find("remove")) {
    for (const std::string& id : removed->texts().value_or(std::vector<std::string>())) {
      for (const std::string_view kind : kRuleKinds) canonical_parts.erase(name(kind, id));
    }
  }
  for (const Value& kind : entries(section)) {
    for (const Value& value : entries(kind)) {
      if (kind.key() != "environment") {
        canonical_parts[name(kind.key(), value.key())] = canonical(value, kind);
        continue;
      }
      for (const Value& variable : entries(value)) {
        canonical_parts[name(kind.key(), value.key() + "." + variable.key())] =
            variable.text().value_or("");
      }
    }
  }
}

}  // namespace

CanonicalPolicy canonicalize(const Catalog& catalog, std::span<const std::string> profiles) {
  CanonicalPolicy canonical_parts;
  std::set<const Policy*> policies;
  for (const std::string& name : profiles) policies.insert(catalog.find(name));
  for (const Policy& policy : profiles.empty() ? catalog.policies() : std::span<const Policy>())
    policies.insert(&policy);
  policies.erase(nullptr);
  for (const Policy* policy : policies) {
    const Profile& profile = policy->profile;
    const Value& description = *policy->origins.description;
    canonical_parts[profile.name + ".profile"] = canonical(description, description);
    for (const Value& layer : catalog.layers()) {
      for (const std::string& base : profile.lineage) {
        if (const Value* section = layer.find(base)) apply(*section, profile.name, canonical_parts);
      }
    }
  }
  return canonical_parts;
}

std::string digest_of(const CanonicalPolicy& canonical_parts) {
  constexpr size_t kDigits = 16;
  std::string text;
  for (const auto& [name, part] : canonical_parts) text += counted(name) + counted(part);
  std::array<char, SHA256_DIGEST_STRING_LENGTH> digits{};
  ::SHA256Data(std::bit_cast<const uint8_t*>(text.data()), text.size(), digits.data());
  return {digits.data(), kDigits};
}

}  // namespace devgate::policy
