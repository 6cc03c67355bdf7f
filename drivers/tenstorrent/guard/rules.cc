#include "drivers/tenstorrent/guard/rules.h"

#include <fmt/core.h>

#include "drivers/tenstorrent/guard/place.h"
#include "policy/rules/readers.h"

namespace devgate::drivers::tenstorrent::guard {
namespace {

Result<std::pair<uint64_t, uint64_t>> read_pair(const Value& row, std::string_view shape) {
  const std::vector<uint64_t> numbers = TRY(row.numbers());
  if (numbers.size() != 2) return row.fault(fmt::format("expected {}", shape));
  return std::pair(numbers[0], numbers[1]);
}

Result<std::span<const Value>> some_items(const Value& list) {
  if (TRY(list.items()).empty()) return list.fault("the list is empty");
  return list.items();
}

Result<Point> read_position(const ChipSpec& chip, const Value& row) {
  const auto [x, y] = TRY(read_pair(row, "[X, Y]"));
  if (x >= chip.grid.x || y >= chip.grid.y) return row.fault("expected raw NoC 0 coordinates");
  return first_tile_of_bank(chip, {static_cast<uint32_t>(x), static_cast<uint32_t>(y)});
}

// A rule on an alias would never match, since accesses are checked at their resolved address.
Result<Extent> read_range(const ChipSpec& chip, const std::set<TileKind>& kinds, const Value& row) {
  const auto [start, length] = TRY(read_pair(row, "[START, LENGTH]"));
  const auto range = Extent::of(start, length);
  if (!range || range->empty()) return row.fault("the range is empty, or wraps");
  for (const TileKind kind : kinds) {
    const auto place = locate(chip, {kind, {}}, {start, start + 1});
    if (place && (place->addresses.start != start || place->tile.kind != kind)) {
      return row.fault(fmt::format("in {} tiles, this is an alias of {} address {:#x}",
                                   name_of(kind), name_of(place->tile.kind),
                                   place->addresses.start));
    }
  }
  return *range;
}

Result<TargetRule> read_target(const ChipSpec& chip, const Rule& rule, const Value& table) {
  using enum TileKind;
  TRY(table.only_keys({"check", "reason", "errno", "tiles", "at", "ranges", "access"}));
  TargetRule target{rule};
  for (const Value& name : TRY(some_items(*TRY(table.at("tiles"))))) {
    target.kinds.insert(TRY(name.one_of<TileKind>({{"tensix", kTensix},
                                                   {"ethernet", kEthernet},
                                                   {"dram", kDram},
                                                   {"pcie", kPcie},
                                                   {"arc", kArc},
                                                   {"other", kOther},
                                                   {"fused", kFused},
                                                   {"missing", kMissing}})));
  }
  if (const Value* rows = table.find("at")) {
    for (const Value& row : TRY(some_items(*rows)))
      target.positions.insert(TRY(read_position(chip, row)));
  }
  if (const Value* rows = table.find("ranges")) {
    for (const Value& row : TRY(some_items(*rows)))
      target.ranges.push_back(TRY(read_range(chip, target.kinds, row)));
  } else {
    target.ranges.push_back({0, ~uint64_t{0}});
  }
  target.access =
      TRY(TRY(table.at("access"))
              ->one_of<Access>({{"none", {}}, {"read", kRead}, {"read-write", kReadWrite}}));
  return target;
}

Result<uint64_t> read_max_length(const ChipSpec& chip, const Value& table) {
  TRY(table.only_keys({"check", "reason", "errno", "max_length"}));
  const Value* length = table.find("max_length");
  return length == nullptr ? chip.packet_size : length->number_up_to(chip.packet_size);
}

Result<> read_settings(const Value& table, const std::optional<Rule>& slot, Rules& rules) {
  if (&slot == &rules.messages) {
    TRY(table.only_keys({"check", "reason", "errno", "codes"}));
    for (const Value& code : TRY(TRY(table.at("codes"))->items())) {
      rules.message_codes.push_back(TRY(code.number_up_to(0xFF)));
    }
    return {};
  }
  if (&slot != &rules.hang) return table.only_keys({"check", "reason", "errno"});
  TRY(table.only_keys({"check", "reason", "errno", "seconds"}));
  rules.hang_period = TRY(policy::read_seconds(*TRY(table.at("seconds"))));
  return {};
}

}  // namespace

Result<Rules> read_rules(const ChipSpec& chip, const policy::Policy& policy) {
  Rules rules;
  for (const auto& [rule, table] : policy.guard_rules) {
    const Value& check = *TRY(table->at("check"));
    std::optional<Rule>* slot =
        TRY(check.one_of<std::optional<Rule>*>({{"target", nullptr},
                                                {"length", nullptr},
                                                {"aim", &rules.aim},
                                                {"alignment", &rules.alignment},
                                                {"bounds", &rules.bounds},
                                                {"request-flags", &rules.request_flags},
                                                {"pcie-dma", &rules.pcie_dma},
                                                {"cores", &rules.cores},
                                                {"messages", &rules.messages},
                                                {"hang", &rules.hang}}));
    if (check.text() == "target") {
      rules.targets.push_back(TRY(read_target(chip, rule, *table)));
    } else if (slot == nullptr) {
      rules.lengths.emplace_back(rule, TRY(read_max_length(chip, *table)));
    } else if (const std::optional<Rule> earlier = std::exchange(*slot, rule)) {
      return check.fault(
          fmt::format("rule '{}' makes this check; take its id to replace it", earlier->id));
    } else {
      TRY(read_settings(*table, *slot, rules));
    }
  }
  return rules;
}

}  // namespace devgate::drivers::tenstorrent::guard
