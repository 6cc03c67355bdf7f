#include "tools/devgate/policy/needs.h"

#include "policy/review/words.h"

namespace devgate::cli {
namespace {

using namespace review;

std::string_view text_at(const policy::Declared& rule, std::string_view key) {
  return rule.table->at(key).and_then(&Value::text).value_or("");
}

}  // namespace

void Needs::add_part(const policy::Window& part, const Attempt& attempt) {
  constexpr size_t kMostRanges = 8192;
  WindowUse& use = windows_[part.rule.id];
  const policy::Region::Io io = policy_->profile.regions[part.region].io;
  const bool only_reserves =
      attempt.kind == Attempt::Kind::kMap && part.mode == policy::Mode::kChecked;
  use.is_written |= attempt.access.write && !only_reserves;
  // In these regions an offset is whatever an allocation returned, so ranges would not carry over.
  use.is_all |= (io == policy::Region::Io::kGuard || io == policy::Region::Io::kLent) &&
                policy_->origins.rules.at(part.rule.id).table->find("ranges") == nullptr;
  if (only_reserves) use.mapped = part.driver_offsets();
  if (use.is_all || only_reserves) return;
  use.offsets.push_back(part.driver_offsets());
  if (use.offsets.size() < (2 * use.tidy_size) + 64) return;
  use.offsets = merged(std::move(use.offsets));
  use.tidy_size = use.offsets.size();
  use.is_all = use.tidy_size > kMostRanges;
}

void Needs::add(const Attempt& attempt) {
  if (attempt.kind == Attempt::Kind::kIoctl) {
    ioctls_.insert(attempt.ioctl);
    for (const policy::FieldCheck& check : policy_->ioctls[attempt.ioctl].checks) {
      if (std::holds_alternative<policy::InTable>(check.condition))
        rows_[check.rule.id].insert(values_of(check, attempt));
    }
  } else if (attempt.kind != Attempt::Kind::kOther) {
    const auto parts = policy_->windows[attempt.descriptor].decide_mapping(attempt.offsets, {});
    for (const policy::Window& part : parts.value_or(std::vector<policy::Window>()))
      add_part(part, attempt);
  }
}

void Needs::add_refused(const Attempt& attempt, int error) {
  if (attempt.kind == Attempt::Kind::kIoctl && policy_->ioctls[attempt.ioctl].reachable())
    errors_.emplace(attempt.ioctl, error);
}

void Needs::keep_errors(Draft& draft) const {
  std::map<int, std::vector<std::string>> names;
  for (const auto& [index, error] : errors_) {
    if (!ioctls_.contains(index))
      names[error].push_back(toml_text(policy_->profile.ioctls[index].name));
  }
  for (const auto& [error, ioctls] : names) {
    Draft::Table& table =
        draft.add(*policy_, "deny", "learnt-errno-" + std::to_string(error),
                  "In the traces, every call of these ioctls was refused with this errno.");
    table["ioctls"] = toml_list(ioctls);
    table["errno"] = toml_text(name_of_errno(error));
  }
}

void Needs::narrow_ioctls(Draft& draft) const {
  std::map<std::string_view, std::vector<std::string>> used;
  for (const size_t index : ioctls_) {
    if (const auto& rule = policy_->ioctls[index].allowed_by)
      used[rule->id].push_back(toml_text(policy_->profile.ioctls[index].name));
  }
  for (const auto& [id, declared] : policy_->origins.rules) {
    if (declared.kind != "allow") continue;
    if (!used.contains(id)) {
      draft.remove(*policy_, id);
    } else if (used.at(id).size() <
               declared.table->at("ioctls").and_then(&Value::items).value().size()) {
      draft.edit(*policy_, id)["ioctls"] = toml_list(used.at(id));
    }
  }
}

// This adds a rule, since a container's policy may add refusals but may change none.
void Needs::narrow_tables(Draft& draft) const {
  for (const size_t index : ioctls_) {
    for (const policy::FieldCheck& check : policy_->ioctls[index].checks) {
      const auto* table = std::get_if<policy::InTable>(&check.condition);
      if (table == nullptr || rows_.at(check.rule.id).size() == table->rows().size()) continue;
      Draft::Table& learnt = draft.add(*policy_, "require", "learnt-" + std::string(check.rule.id),
                                       "The traces use no other values.");
      for (const Value& value : policy_->origins.rules.at(check.rule.id)
                                    .table->entries()
                                    .value_or(std::span<const Value>()))
        learnt.emplace(value.key(), value.as_toml());
      const std::set<policy::Tuple>& rows = rows_.at(check.rule.id);
      set_rows(learnt, std::vector(rows.begin(), rows.end()), check.fields.size());
    }
  }
}

void Needs::narrow_window(std::string_view id, const WindowUse& use, Draft& draft) const {
  const policy::Declared& declared = policy_->origins.rules.at(id);
  const bool is_direct = text_at(declared, "mode") == review::name_of(policy::Mode::kDirect);
  const bool loses_writes =
      !is_direct && !use.is_written && text_at(declared, "access") != review::name_of(kRead);
  if (use.is_all && !loses_writes) return;
  Draft::Table& table = draft.edit(*policy_, id);
  if (loses_writes) table["access"] = toml_text(review::name_of(kRead));
  if (use.is_all) return;
  std::vector<Extent> ranges = use.offsets;
  if (ranges.empty() && use.mapped) ranges.push_back(*use.mapped);
  for (Extent& range : ranges) {
    if (is_direct) range = pages_around(range);
  }
  const auto region = std::ranges::find(policy_->profile.regions, text_at(declared, "region"),
                                        &policy::Region::name);
  table["ranges"] = toml_ranges(merged(std::move(ranges)), region->offsets.start);
}

void Needs::narrow(Draft& draft) const {
  narrow_ioctls(draft);
  keep_errors(draft);
  narrow_tables(draft);
  for (const auto& [id, declared] : policy_->origins.rules) {
    if (declared.kind != "window" ||
        text_at(declared, "mode") == review::name_of(policy::Mode::kDeny))
      continue;
    if (windows_.contains(id)) {
      narrow_window(id, windows_.at(id), draft);
    } else {
      draft.remove(*policy_, id);
    }
  }
}

}  // namespace devgate::cli
