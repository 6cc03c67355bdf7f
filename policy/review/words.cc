#include "policy/review/words.h"

#include <fmt/format.h>

#include <cstring>

#include "policy/base/document.h"
#include "policy/base/text.h"
#include "policy/rules/status.h"

namespace devgate::review {
namespace {

std::string number(uint64_t value) {
  constexpr uint64_t kFirstInHex = 256;
  return value < kFirstInHex ? std::to_string(value) : fmt::format("{:#x}", value);
}

struct ConditionFormatter {
  std::span<const policy::Field> fields;

  std::string operator()(const policy::InRange& range) const {
    return fmt::format("{} is {} to {}", fields[0].name, number(range.least), number(range.most));
  }
  std::string operator()(const policy::WithinMask& mask) const {
    return fmt::format("{} has no bit outside {:#x}", fields[0].name, mask.bits);
  }
  std::string operator()(const policy::MultipleOf& multiple) const {
    return fmt::format("{} is a multiple of {}", fields[0].name, number(multiple.unit));
  }
  std::string operator()(const policy::SpanWithin& span) const {
    return fmt::format("{} and {} stay within {} to {}", fields[0].name, fields[1].name,
                       number(span.bounds.start), number(span.bounds.end));
  }
  std::string operator()(const policy::InTable& table) const {
    constexpr size_t kMostListed = 6;
    const std::vector<policy::Tuple> rows = table.rows();
    std::vector<std::string> words;
    if (fields.size() == 1 && !rows.empty() && rows.size() <= kMostListed) {
      for (const policy::Tuple& row : rows) words.push_back(number(row[0]));
      return fmt::format("{} is {}", fields[0].name, fmt::join(words, " or "));
    }
    for (const policy::Field& field : fields) words.push_back(field.name);
    return fmt::format("({}) is in a table of {}", fmt::join(words, ", "), rows.size());
  }
};

}  // namespace

std::string_view name_of(policy::Mode mode) {
  if (mode == policy::Mode::kDeny) return "deny";
  return mode == policy::Mode::kDirect ? "direct" : "checked";
}

std::string_view name_of(Access access) {
  if (access.write) return access.read ? "read-write" : "write";
  return access.read ? "read" : "none";
}

std::string name_of_error(int error, uint32_t status) {
  return status != 0 ? fmt::format("status {:#x}", status) : name_of_errno(error);
}

std::string name_of_error(const policy::Profile& profile, const policy::Ioctl& ioctl,
                          const Rule& rule) {
  return name_of_error(rule.error,
                       policy::status_of_refusal(profile.descriptors[ioctl.on], ioctl, rule));
}

std::string name_of_errno(int error) {
  const char* name = strerrorname_np(error);
  return name == nullptr ? std::to_string(error) : name;
}

std::string_view reason_of(const policy::Declared& rule) {
  return rule.table->at("reason").and_then(&Value::text).value_or("");
}

std::string in_words(const policy::FieldCheck& check) {
  return std::visit(ConditionFormatter{check.fields}, check.condition);
}

std::string in_words(const policy::Rate& rate) {
  return fmt::format("at most {} in {} s", rate.count, rate.period.count());
}

std::string quota_in_words(std::string_view key, policy::Limit limit) {
  return (key.ends_with("_bytes") ? format_bytes(limit.amount) : std::to_string(limit.amount)) +
         (limit.per_device ? " per device" : "");
}

std::string share_of(uint64_t part, uint64_t whole) {
  if (part == 0 || part == whole) return part == 0 ? "0%" : "100%";
  const double percent = 100 * static_cast<double>(part) / static_cast<double>(whole);
  if (percent < 1) return "<1%";
  return percent > 99 ? ">99%" : fmt::format("{:.0f}%", percent);
}

std::string format_request(const policy::Ioctl& ioctl, std::span<const std::byte> argument,
                           std::span<const policy::FieldCheck> checks) {
  std::string text = ioctl.name;
  for (const policy::Field& field : ioctl.fields) {
    const auto names_it = [&](const policy::FieldCheck& check) {
      return std::ranges::count(check.fields, field.name, &policy::Field::name) > 0;
    };
    if (std::ranges::any_of(checks, names_it)) {
      text += fmt::format(" {}={}", field.name, number(field.load(argument)));
    }
  }
  return text;
}

std::string format_request(std::string_view verb, const policy::Region& region,
                           Extent driver_offsets) {
  return fmt::format("{} region={} offset={:#x} length={:#x}", verb, region.name,
                     driver_offsets.start - region.offsets.start, driver_offsets.length());
}

std::vector<policy::Window> windows_of(const policy::Policy& policy, size_t region) {
  std::vector<policy::Window> windows;
  for (const policy::Window& window : policy.windows[policy.profile.regions[region].on].all()) {
    if (window.region == region && window.offsets.start == window.driver_offset) {
      windows.push_back(window);
    }
  }
  return windows;
}

bool is_for_devices(const policy::Profile& profile) {
  if (profile.match.is_base_of_branches()) return false;
  return !profile.match.device_class.empty() || !profile.match.driver.empty();
}

}  // namespace devgate::review
