#include "policy/rules/policy.h"

#include <fmt/core.h>

namespace devgate::policy {
namespace {

std::string describe(std::span<const Field> fields, std::span<const std::byte> argument) {
  std::string text;
  for (const Field& field : fields) {
    text += fmt::format("{}{}={:#x}", text.empty() ? "" : " ", field.name, field.load(argument));
  }
  return text;
}

}  // namespace

uint64_t Quota::amount(std::string_view key) const {
  if (key == "pinned_bytes") return pinned_bytes;
  if (key == "mappings") return mappings;
  if (key == "descriptors") return descriptors;
  if (const auto found = guard_quotas.find(key); found != guard_quotas.end()) return found->second;
  return key == "executors" ? executors : 0;
}

std::vector<std::string_view> quota_keys(const Profile& profile) {
  std::vector<std::string_view> keys{"pinned_bytes", "mappings", "descriptors"};
  if (profile.executor) keys.emplace_back("executors");
  keys.insert(keys.end(), profile.quotas.begin(), profile.quotas.end());
  return keys;
}

Checked<Rule> Policy::decide_request(const Ioctl& ioctl) const {
  const IoctlRules& entry = ioctls[ioctl.index];
  if (entry.allowed_by && !entry.denied_by) return *entry.allowed_by;
  const std::optional<Case>& selected = ioctl.selected;
  return refuse(entry.denied_by.value_or(rules::kNotAllowed),
                selected ? fmt::format("{}={:#x}", selected->field.name, selected->value)
                         : fmt::format("request={:#x}", ioctl.request));
}

Checked<> Policy::decide_argument(const Ioctl& ioctl, std::span<const std::byte> argument) const {
  for (const FieldCheck& check : ioctls[ioctl.index].checks) {
    if (!check.holds(argument)) return refuse(check.rule, describe(check.fields, argument));
  }
  return {};
}

}  // namespace devgate::policy
