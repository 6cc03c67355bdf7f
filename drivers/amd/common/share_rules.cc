#include "drivers/amd/common/share_rules.h"

#include <fmt/core.h>

#include "policy/base/document.h"

namespace devgate::drivers::amd {
namespace {

Result<std::vector<std::string>> read_gfx_list(const Value& table, std::string_view key) {
  const Value* list = table.find(key);
  if (list == nullptr) return {};
  for (const Value& item : TRY(list->items())) {
    const std::string_view name = TRY(item.text());
    if (!name.starts_with("gfx") || name.size() == 3 ||
        name.find_first_not_of("0123456789abcdef", 3) != std::string_view::npos) {
      return item.fault(R"(expected "gfx" and digits, such as "gfx90a" or "gfx9")");
    }
  }
  return list->texts();
}

Result<> read_gpus(const Rule& rule, const Value& table, ShareRules& rules) {
  TRY(table.only_keys({"check", "reason", "errno", "names", "gfxips"}));
  Selection selection{rule};
  selection.names = TRY(read_gfx_list(table, "names"));
  selection.gfxips = TRY(read_gfx_list(table, "gfxips"));
  if (selection.names.empty() && selection.gfxips.empty()) {
    return table.fault("it selects no GPU; list some in 'names' or 'gfxips'");
  }
  rules.selections.push_back(std::move(selection));
  return {};
}

Result<> read_compute_units(const Rule& rule, const Value& table, ShareRules& rules) {
  TRY(table.only_keys({"check", "reason", "errno", "first", "count"}));
  if (rules.division) {
    return table.fault(fmt::format("rule '{}' divides the compute units; take its id to replace it",
                                   rules.division->rule.id));
  }
  const Value* count = TRY(table.at("count"));
  ComputeUnitSplit division{rule};
  division.count = TRY(count->number_up_to(kMaxMaskBits));
  if (division.count == 0) return count->fault("expected at least 1");
  if (const Value* first = table.find("first")) {
    division.first = TRY(first->number_up_to(kMaxMaskBits));
  }
  rules.division = division;
  return {};
}

Result<> read_priority(const Rule& rule, const Value& table, ShareRules& rules) {
  TRY(table.only_keys({"check", "reason", "errno", "max"}));
  const uint64_t most = TRY(TRY(table.at("max"))->number_up_to(kMaxPriority));
  if (most < rules.max_priority) rules.priority_rule = rule;
  rules.max_priority = std::min(rules.max_priority, most);
  return {};
}

Result<> read_same_address(const Rule& rule, const Value& table, ShareRules& rules) {
  TRY(table.only_keys({"check", "reason", "errno"}));
  if (!rules.same_address) rules.same_address = rule;
  return {};
}

}  // namespace

Result<ShareRules> read_share_rules(const policy::Policy& policy) {
  ShareRules rules;
  for (const auto& [rule, table] : policy.guard_rules) {
    const auto read =
        TRY(TRY(table->at("check"))
                ->one_of<decltype(&read_gpus)>({{"gpus", read_gpus},
                                                {"compute-units", read_compute_units},
                                                {"priority", read_priority},
                                                {"same-address", read_same_address}}));
    TRY(read(rule, *table, rules));
  }
  return rules;
}

}  // namespace devgate::drivers::amd
