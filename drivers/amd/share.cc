#include "drivers/amd/share.h"

#include <fmt/core.h>

#include <algorithm>

#include "drivers/amd/agent.h"
#include "policy/document.h"

namespace devgate::amd {
namespace {

constexpr uint64_t kMaxPriority = 15;
constexpr uint64_t kMaxMaskBits = 1024;  // the driver ignores any more

struct Selection {
  Rule rule;
  std::vector<std::string> names;
  std::vector<std::string> gfxips;
};

struct Division {
  Rule rule;
  uint64_t first = 0;
  uint64_t count = 0;  // for each seat
};

struct Rules {
  std::vector<Selection> selections;
  std::optional<Division> division;
  uint64_t max_priority = kMaxPriority;
  std::optional<Rule> same_address;
};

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

Result<> read_gpus(const Rule& rule, const Value& table, Rules& rules) {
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

Result<> read_compute_units(const Rule& rule, const Value& table, Rules& rules) {
  TRY(table.only_keys({"check", "reason", "errno", "first", "count"}));
  if (rules.division) {
    return table.fault(fmt::format("rule '{}' divides the compute units; take its id to replace it",
                                   rules.division->rule.id));
  }
  const Value* count = TRY(table.at("count"));
  Division division{rule};
  division.count = TRY(count->number_up_to(kMaxMaskBits));
  if (division.count == 0) return count->fault("expected at least 1");
  if (const Value* first = table.find("first")) {
    division.first = TRY(first->number_up_to(kMaxMaskBits));
  }
  rules.division = division;
  return {};
}

Result<> read_priority(const Rule& /*rule*/, const Value& table, Rules& rules) {
  TRY(table.only_keys({"check", "reason", "errno", "max"}));
  const uint64_t most = TRY(TRY(table.at("max"))->number_up_to(kMaxPriority));
  rules.max_priority = std::min(rules.max_priority, most);
  return {};
}

Result<> read_same_address(const Rule& rule, const Value& table, Rules& rules) {
  TRY(table.only_keys({"check", "reason", "errno"}));
  if (!rules.same_address) rules.same_address = rule;
  return {};
}

Result<Rules> read_rules(const Policy& policy) {
  Rules rules;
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

Result<> check_selected(const Selection& selection, const Agent& agent) {
  if (std::ranges::count(selection.names, agent.name) > 0 ||
      std::ranges::count(selection.gfxips, agent.gfxip) > 0) {
    return {};
  }
  return fail(fmt::format("rule '{}' does not select a {}: {}", selection.rule.id, agent.name,
                          selection.rule.reason));
}

// The driver deals a mask's bits to the GPU's dies in turn, and a die with none of them would never
// finish its part of a kernel. Where a compute unit has two SIMDs, units work only in pairs.
Result<Extent> compute_units_of(const Division& division, uint32_t seats, const Device& gpu,
                                const Agent& agent) {
  const uint64_t dies =
      std::clamp<uint64_t>(value_or(gpu.properties, "num_xcc", 1), 1, kMaxMaskBits);
  const uint64_t step = dies * (agent.simds_per_cu == 2 ? 2 : 1);
  if (division.first % step != 0 || division.count % step != 0) {
    return fail(fmt::format("rule '{}': on a {}, 'first' and 'count' must be multiples of {}",
                            division.rule.id, agent.name, step));
  }
  // None of this can wrap: the seats fit 32 bits, and the others 11.
  const uint64_t needed = division.first + (seats * division.count);
  if (needed > agent.cu_num) {
    return fail(fmt::format("rule '{}' needs {} compute units with lease.seats = {}, and it has {}",
                            division.rule.id, needed, seats, agent.cu_num));
  }
  if (gpu.seat >= seats) return fail(fmt::format("its policy has no seat {}", gpu.seat));
  const uint64_t start = division.first + (gpu.seat * division.count);
  return Extent{start, start + division.count};
}

uint64_t quota_on(std::string_view name, const Policy& policy) {
  const auto found = policy.quota.of_guard.find(name);
  return found == policy.quota.of_guard.end() ? 0 : found->second;
}

}  // namespace

Result<> check_rules(const Policy& policy) {
  TRY(read_rules(policy));
  return {};
}

Result<Share> share_of(const Policy& policy, const Device& gpu) {
  const Rules rules = TRY(read_rules(policy));
  const Agent agent = TRY(agent_of(gpu.properties));
  for (const Selection& selection : rules.selections) TRY(check_selected(selection, agent));

  Share share{.vram_bytes = std::min(quota_on("vram_bytes", policy), agent.vram_bytes),
              .gtt_bytes = quota_on("gtt_bytes", policy),
              .queues = quota_on("queues", policy),
              .max_priority = static_cast<uint32_t>(rules.max_priority),
              .same_address = rules.same_address};
  if (rules.division) {
    const Extent units = TRY(compute_units_of(*rules.division, policy.lease.seats, gpu, agent));
    if (units.length() < agent.cu_num) share.compute_units = units;
  }
  return share;
}

}  // namespace devgate::amd
