#include "policy/rules/policy.h"

#include <fmt/core.h>

#include <algorithm>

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

// The reader keeps amounts to 2^47, and a sandbox has at most kMaxDevices, so this cannot overflow.
uint64_t Limit::for_devices(size_t devices) const {
  return per_device ? amount * std::min(devices, kMaxDevices) : amount;
}

// Both grow in a straight line, so the fewest and the most devices decide.
bool Limit::can_exceed(Limit other) const {
  return amount > other.amount || for_devices(kMaxDevices) > other.for_devices(kMaxDevices);
}

uint64_t Quota::amount(std::string_view key) const {
  if (key == "pinned_bytes") return pinned_bytes;
  if (key == "mappings") return mappings;
  if (key == "descriptors") return descriptors;
  if (const auto found = guard_quotas.find(key); found != guard_quotas.end()) return found->second;
  return key == "executors" ? executors : 0;
}

void Quota::set(std::string_view key, Limit limit) {
  const std::string name(key);
  if (key == "pinned_bytes") {
    pinned_bytes = limit.amount;
  } else if (key == "mappings") {
    mappings = limit.amount;
  } else if (key == "descriptors") {
    descriptors = limit.amount;
  } else if (key == "executors") {
    executors = limit.amount;
  } else {
    guard_quotas[name] = limit.amount;
  }
  per_device.erase(name);
  if (limit.per_device) per_device.insert(name);
}

Quota Quota::for_devices(size_t devices) const {
  Quota totals = *this;
  for (const std::string& key : per_device) totals.set(key, {limit(key).for_devices(devices)});
  return totals;
}

uint64_t total_pinned_bytes(std::span<const Policy* const> granted) {
  std::map<const Policy*, size_t> counts;
  for (const Policy* policy : granted) ++counts[policy];
  uint64_t bytes = 0;
  for (const auto& [policy, devices] : counts)
    bytes += policy->quota.for_devices(devices).pinned_bytes;
  return bytes;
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
