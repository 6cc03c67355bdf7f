#include <fmt/core.h>

#include <algorithm>

#include "policy/rules/readers.h"

namespace devgate::policy {
namespace {

// What the layers so far have said that the policy itself does not keep.
struct Earlier {
  std::set<std::string> counted_apart;  // the quotas that a guard counts on each device apart
  std::vector<std::string> retired;     // rules that are gone, and that a layer may still remove
};

Result<Limit> read_limit(const Value& value) {
  constexpr uint64_t kAddressSpace = uint64_t{1} << 47;
  constexpr uint64_t kMaxCount = uint64_t{1} << 20;
  const std::string& key = value.key();
  const bool is_count = key == "mappings" || key == "descriptors" || key == "executors";
  const uint64_t most = is_count ? kMaxCount : kAddressSpace;
  if (!value.entries()) return Limit{TRY(value.number_up_to(most))};
  TRY(value.only_keys({"per_device"}));
  return Limit{TRY(TRY(value.at("per_device"))->number_up_to(most)), true};
}

// A guard may count a quota on each device apart, which `per_device` would multiply once more. So
// a guard's quota can be per device only if the family's own policy, which comes first, has it so.
Result<> read_quota(const Value& table, Policy& policy, std::set<std::string>& counted_apart) {
  const std::vector<std::string_view> known = quota_keys(policy.profile);
  for (const Value& value : TRY(table.entries())) {
    const std::string& key = value.key();
    if (std::ranges::count(known, key) == 0) return value.unknown("key", key, known);
    const Limit limit = TRY(read_limit(value));
    if (limit.per_device && counted_apart.contains(key))
      return value.fault("this quota is counted on each device already; give a plain number");
    if (!limit.per_device && !policy.origins.quotas.contains(key) &&
        std::ranges::count(policy.profile.quotas, key) > 0) {
      counted_apart.insert(key);
    }
    policy.quota.set(key, limit);
    policy.origins.quotas[key] = &value;
  }
  return {};
}

Result<> remove_rules(const Value& ids, std::span<const std::string> retired, Origins& origins) {
  for (const Value& id : TRY(ids.items())) {
    if (!origins.rules.contains(TRY(id.text())) && std::ranges::count(retired, TRY(id.text())) > 0)
      continue;
    origins.removed[TRY(id.text())] = &id;
    if (origins.rules.erase(TRY(id.text())) == 1) continue;
    std::vector<std::string_view> known;
    known.reserve(origins.rules.size());
    for (const auto& entry : origins.rules) known.push_back(entry.first);
    return id.unknown("rule", TRY(id.text()), known);
  }
  return {};
}

Result<> apply_section(const Value& section, Policy& policy, Earlier& earlier) {
  Origins& origins = policy.origins;
  TRY(section.only_keys({"remove", "allow", "deny", "require", "rate", "window", "guard", "quota",
                         "lease", "environment", "retired"}));
  if (const Value* ids = section.find("retired"))
    std::ranges::copy(TRY(ids->texts()), std::back_inserter(earlier.retired));
  if (const Value* ids = section.find("remove")) TRY(remove_rules(*ids, earlier.retired, origins));
  for (const Value& value : TRY(section.entries_of("lease"))) origins.lease[value.key()] = &value;
  if (const Value* table = section.find("quota"))
    TRY(read_quota(*table, policy, earlier.counted_apart));
  if (const Value* table = section.find("lease")) {
    TRY(read_lease_settings(*table, policy.lease));
    if (policy.lease.seats > 1 && !policy.profile.executor) {
      return TRY(table->at("seats"))
          ->fault("sandboxes can share a device only if its profile has `executor = true`");
    }
  }
  for (const Value& table : TRY(section.entries_of("environment"))) {
    TRY(read_environment(table, policy.environments));
  }
  for (const std::string_view kind : kRuleKinds) {
    for (const Value& table : TRY(section.entries_of(kind))) {
      Declared& slot = origins.rules[table.key()];
      // An id keeps its kind. Otherwise an allow could replace a check just by taking its id.
      if (slot.table != nullptr && slot.kind != kind) {
        return table.fault(
            fmt::format("this id belongs to the {} rule at {}", slot.kind, slot.table->place()));
      }
      slot = {kind, &table};
      origins.removed.erase(table.key());
    }
  }
  return {};
}

Result<Rate> read_rate(const Value& table) {
  TRY(table.only_keys({"reason", "ioctls", "errno", "status", "count", "seconds"}));
  constexpr uint64_t kMaxCount = 1'000'000'000;
  const Value& count = *TRY(table.at("count"));
  Rate rate{TRY(read_rule(table)), TRY(count.number_up_to(kMaxCount)),
            TRY(read_seconds(*TRY(table.at("seconds"))))};
  if (rate.count == 0) return count.fault("to allow none, use a deny rule");
  if (table.find("errno") == nullptr) rate.rule.error = EBUSY;
  return rate;
}

// Each ioctl that a rule names gets its own copy of the rule's table.
Result<> count_rows(const Value& table, uint64_t& rows) {
  constexpr uint64_t kMaxRows = uint64_t{1} << 20;
  ++rows;
  for (const std::string_view key : {"values", "tuples"}) {
    if (const Value* list = table.find(key)) rows += TRY(list->items()).size();
  }
  if (rows <= kMaxRows) return {};
  return table.fault(
      fmt::format("the tables of a profile's ioctls hold more than {} rows", kMaxRows));
}

// A name covers the ioctl that has it, its variants NAME/SUFFIX, and the cases of each of them.
class IoctlNames {
 public:
  explicit IoctlNames(const Profile& profile) : profile_(profile) {
    for (const std::string& name : profile.absent) covered_[name];
    for (const Ioctl& ioctl : profile.ioctls) {
      add(ioctl.name, ioctl.index);
      if (ioctl.selected) add(ioctl.selected->of, ioctl.index);
    }
  }

  Result<std::vector<size_t>> covered_by(const Value& names) const {
    std::vector<size_t> all;
    if (profile_.match.is_base_of_branches()) return all;
    for (const Value& name : TRY(names.items())) {
      const auto found = covered_.find(TRY(name.text()));
      if (found == covered_.end()) {
        all.push_back(TRY(index_by_name(name, "ioctl", profile_.ioctls)));
      } else {
        all.insert(all.end(), found->second.begin(), found->second.end());
      }
    }
    return all;
  }

 private:
  void add(std::string_view name, size_t index) {
    covered_[name].push_back(index);
    if (const size_t slash = name.find('/'); slash != std::string_view::npos)
      covered_[name.substr(0, slash)].push_back(index);
  }

  const Profile& profile_;
  std::unordered_map<std::string_view, std::vector<size_t>> covered_;
};

Result<> add_ioctl_rule(const Declared& declared, const IoctlNames& known, Policy& policy,
                        uint64_t& rows) {
  const Value& table = *declared.table;
  const Value& names = *TRY(table.at("ioctls"));
  if (TRY(names.items()).empty()) return names.fault("the list is empty");
  if (declared.kind == "rate") policy.rates.push_back(TRY(read_rate(table)));
  for (const size_t index : TRY(known.covered_by(names))) {
    IoctlRules& entry = policy.ioctls[index];
    if (declared.kind == "allow") {
      TRY(table.only_keys({"reason", "ioctls"}));
      entry.allowed_by = TRY(read_rule(table));
    } else if (declared.kind == "deny") {
      TRY(table.only_keys({"reason", "ioctls", "errno", "status", "quiet"}));
      entry.denied_by = TRY(read_rule(table));
    } else if (declared.kind == "rate") {
      entry.rates.push_back(policy.rates.size() - 1);
    } else {
      TRY(count_rows(table, rows));
      entry.checks.push_back(TRY(read_field_check(table, policy.profile.ioctls[index])));
    }
  }
  return {};
}

}  // namespace

Result<Rule> read_rule(const Value& table) {
  if (table.key().empty() ||
      table.key().find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string::npos) {
    return table.fault("a rule's id is made of lower-case letters, digits and dashes");
  }
  Rule rule{table.key(), TRY(TRY(table.at("reason"))->text())};
  if (const Value* name = table.find("errno")) rule.error = TRY(name->errno_name());
  if (const Value* status = table.find("status")) rule.status = TRY(read_status(*status));
  rule.quiet = TRY(table.flag("quiet"));
  return rule;
}

Result<Policy> read_policy(Profile profile, std::span<const Value> layers) {
  Policy policy;
  policy.profile = std::move(profile);
  policy.ioctls.resize(policy.profile.ioctls.size());

  Earlier earlier;
  for (const Value& layer : layers) {
    for (const std::string& name : policy.profile.lineage) {
      if (const Value* section = layer.find(name)) {
        TRY(apply_section(*section, policy, earlier));
      }
    }
  }

  std::vector<const Value*> windows;
  const IoctlNames names(policy.profile);
  uint64_t rows = 0;
  for (const auto& [id, declared] : policy.origins.rules) {
    if (declared.kind == "window") {
      windows.push_back(declared.table);
    } else if (declared.kind == "guard") {
      const Match& match = policy.profile.match;
      const bool is_base = match.device_class.empty() && match.driver.empty();
      if (policy.profile.guard.empty() && !is_base)
        return declared.table->fault("this profile has no guard");
      policy.guard_rules.push_back({TRY(read_rule(*declared.table)), declared.table});
    } else {
      TRY(add_ioctl_rule(declared, names, policy, rows));
    }
  }
  policy.windows = TRY(read_windows(windows, policy.profile));
  for (IoctlRules& entry : policy.ioctls) {
    std::ranges::stable_sort(entry.checks, {},
                             [](const FieldCheck& check) { return check.fields[0].offset; });
  }
  return policy;
}

}  // namespace devgate::policy
