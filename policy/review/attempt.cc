#include "policy/review/attempt.h"

#include <array>

#include "policy/base/spelling.h"

namespace devgate::review {
namespace {

constexpr std::array kRulesOfTables{rules::kNotAllowed.id, rules::kNoWindow.id,
                                    rules::kReadOnly.id};

}  // namespace

Checked<Rule> decide_by_tables(const policy::Policy& policy, const Attempt& attempt) {
  if (attempt.kind == Attempt::Kind::kIoctl) {
    const policy::Ioctl& ioctl = policy.profile.ioctls[attempt.ioctl];
    const Rule rule = TRY(policy.decide_request(ioctl));
    TRY(policy.decide_argument(ioctl, attempt.argument));
    return rule;
  }
  const policy::WindowTable& windows = policy.windows[attempt.descriptor];
  if (attempt.kind == Attempt::Kind::kTransfer)
    return TRY(windows.decide_access(attempt.offsets, attempt.access))->rule;
  return TRY(windows.decide_mapping(attempt.offsets, attempt.access)).front().rule;
}

policy::Tuple values_of(const policy::FieldCheck& check, const Attempt& attempt) {
  policy::Tuple values{};
  for (size_t i = 0; i < check.fields.size(); ++i)
    values.at(i) = check.fields[i].load(attempt.argument);
  return values;
}

bool depends_on_policy(std::string_view rule) {
  return rule.find('.') == std::string_view::npos || std::ranges::count(kRulesOfTables, rule) > 0 ||
         rule == rules::kNotDirect.id || rule.starts_with("quota.") ||
         rule.starts_with("guard.no-");
}

bool is_of_tables(const policy::Policy& policy, std::string_view rule) {
  const auto declared = policy.origins.rules.find(rule);
  if (declared == policy.origins.rules.end()) return std::ranges::count(kRulesOfTables, rule) > 0;
  return declared->second.kind != "guard" && declared->second.kind != "rate";
}

RefusalDetails::RefusalDetails(std::string_view detail) {
  while (!detail.empty()) {
    const std::string_view word = detail.substr(0, detail.find(' '));
    if (const size_t sign = word.find('='); sign != std::string_view::npos)
      values_.emplace(word.substr(0, sign), word.substr(sign + 1));
    detail.remove_prefix(std::min(word.size() + 1, detail.size()));
  }
}

std::string RefusalDetails::text(const std::string& name) const {
  return values_.contains(name) ? values_.at(name) : "";
}

std::optional<uint64_t> RefusalDetails::number(const std::string& name) const {
  return parse_quantity(text(name));
}

}  // namespace devgate::review
