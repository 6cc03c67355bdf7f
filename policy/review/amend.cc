#include "policy/review/amend.h"

#include <cctype>
#include <numeric>

namespace devgate::review {
namespace {

std::string toml_pair(uint64_t first, uint64_t second) {
  return toml_list(std::array{toml_number(first), toml_number(second)});
}

struct Widen {
  const policy::FieldCheck& check;
  policy::Tuple values;
  Draft::Table& table;

  bool operator()(const policy::InRange& range) const {
    table["range"] = toml_pair(std::min(range.least, values[0]), std::max(range.most, values[0]));
    return true;
  }
  bool operator()(const policy::WithinMask& mask) const {
    table["mask"] = toml_number(mask.bits | values[0]);
    return true;
  }
  bool operator()(const policy::MultipleOf& multiple) const {
    table["align"] = toml_number(std::gcd(multiple.unit, values[0]));
    return true;
  }
  bool operator()(const policy::SpanWithin& span) const {
    const auto wanted = Extent::of(values[0], values[1]);
    if (!wanted) return false;
    table["within"] = toml_pair(std::min(span.bounds.start, wanted->start),
                                std::max(span.bounds.end, wanted->end));
    return true;
  }
  bool operator()(const policy::InTable& known) const {
    std::vector<policy::Tuple> rows = known.rows();
    rows.push_back(values);
    set_rows(table, rows, check.fields.size());
    return true;
  }
};

bool widen_check(const policy::Policy& policy, const Attempt& attempt, std::string_view id,
                 Draft& draft) {
  for (const policy::FieldCheck& check : policy.ioctls[attempt.ioctl].checks) {
    if (check.rule.id != id) continue;
    return std::visit(Widen{check, values_of(check, attempt), draft.edit(policy, id)},
                      check.condition);
  }
  return false;
}

void lift_denial(const policy::Policy& policy, const policy::Ioctl& ioctl, std::string_view id,
                 Draft& draft) {
  std::vector<std::string> others;
  const auto names = policy.origins.rules.at(id).table->at("ioctls").and_then(&Value::texts);
  for (const std::string& name : names.value_or(std::vector<std::string>())) {
    if (name != ioctl.name) others.push_back(toml_text(name));
  }
  if (others.empty()) {
    draft.remove(policy, id);
  } else {
    draft.edit(policy, id)["ioctls"] = toml_list(others);
  }
}

void allow(const policy::Policy& policy, const policy::Ioctl& ioctl, Draft& draft) {
  std::string id = "allow-";
  for (const unsigned char letter : ioctl.name)
    id += std::isalnum(letter) == 0 ? '-' : static_cast<char>(std::tolower(letter));
  draft.add(policy, "allow", id, kReasonToFillIn)["ioctls"] =
      toml_list(std::array{toml_text(ioctl.name)});
}

bool amend_ioctl(const policy::Policy& policy, const Attempt& attempt, std::string_view id,
                 Draft& draft) {
  const policy::Ioctl& ioctl = policy.profile.ioctls[attempt.ioctl];
  const policy::IoctlRules& rules = policy.ioctls[attempt.ioctl];
  if (rules.denied_by) {
    lift_denial(policy, ioctl, rules.denied_by->id, draft);
    return true;
  }
  if (!rules.allowed_by) {
    allow(policy, ioctl, draft);
    return true;
  }
  for (const size_t index : rules.rates) {
    if (policy.rates[index].rule.id != id) continue;
    draft.edit(policy, id)["count"] = std::to_string(2 * policy.rates[index].count);
    return true;
  }
  return widen_check(policy, attempt, id, draft);
}

// A quota that is per device stays so, or the change would lower it for larger sandboxes. The limit
// that the refusal names tells how many devices the sandbox had.
policy::Limit raised_limit(const policy::Policy& policy, const Refusal& refusal,
                           const QuotaShortfall& shortfall) {
  const policy::Limit stated = policy.quota.limit(shortfall.key);
  const uint64_t total = RefusalDetails(refusal.detail).number("limit").value_or(0);
  if (!stated.per_device || stated.amount == 0 || total == 0 || total % stated.amount != 0)
    return {shortfall.needed};
  return shortfall.shared_among(total / stated.amount);
}

}  // namespace

std::optional<QuotaShortfall> shortfall_of(const policy::Policy& policy, const Refusal& refusal) {
  constexpr std::string_view kPrefix = "quota.";
  if (!refusal.rule.id.starts_with(kPrefix)) return std::nullopt;
  std::string name(refusal.rule.id.substr(kPrefix.size()));
  std::ranges::replace(name, '-', '_');
  // One rule can stand for a count and for its bytes, as quota.dma-buffers does.
  if (refusal.detail.ends_with(" bytes") && !name.ends_with("_bytes"))
    name = name.substr(0, name.size() - 1) + "_bytes";
  const std::vector<std::string_view> keys = policy::quota_keys(policy.profile);
  const auto key = std::ranges::find(keys, name);
  if (key == keys.end()) return std::nullopt;
  const RefusalDetails details(refusal.detail);
  const auto needed = checked_add(details.number("wanted").value_or(1),
                                  details.number("used").value_or(policy.quota.amount(*key)));
  // A guard may also refuse because the device itself has run out, which no quota can fix.
  if (!needed || *needed <= policy.quota.amount(*key)) return std::nullopt;
  return QuotaShortfall{*key, *needed};
}

policy::Limit QuotaShortfall::shared_among(uint64_t devices) const {
  return {needed / devices + (needed % devices == 0 ? 0 : 1), true};
}

bool amend_tables(const policy::Policy& policy, const Attempt& attempt, const Refusal& refusal,
                  Draft& draft) {
  const std::string_view id = refusal.rule.id;
  if (const auto shortfall = shortfall_of(policy, refusal)) {
    draft.set_quota(policy, shortfall->key, raised_limit(policy, refusal, *shortfall));
    return true;
  }
  if (attempt.kind == Attempt::Kind::kIoctl) return amend_ioctl(policy, attempt, id, draft);
  return attempt.kind != Attempt::Kind::kOther &&
         (is_of_tables(policy, id) || id == rules::kNotDirect.id) &&
         amend_windows(policy, attempt, id, draft);
}

}  // namespace devgate::review
