#include "drivers/upmem/guard/rules.h"

#include <fmt/core.h>

#include <algorithm>

#include "drivers/upmem/guard/words.h"
#include "policy/base/document.h"
#include "policy/base/spelling.h"

namespace devgate::drivers::upmem::guard {
namespace {

Result<uint64_t> number_or(const Value& table, std::string_view key, uint64_t most) {
  const Value* value = table.find(key);
  return value == nullptr ? most : value->number_up_to(most);
}

Result<> read_memory(const ChipSpec& chip, const Rule& rule, const Value& table, Rules& rules) {
  TRY(table.only_keys({"check", "reason", "errno", "memory", "within", "read", "write"}));
  using Choice = std::pair<Memory, uint64_t>;
  const auto [memory, size] =
      TRY(TRY(table.at("memory"))
              ->one_of<Choice>({{"mram", {Memory::kMram, kMramBytes}},
                                {"wram", {Memory::kWram, chip.wram_words}},
                                {"iram", {Memory::kIram, chip.iram_instructions}}}));
  Extent within{0, size};
  if (const Value* pair = table.find("within")) {
    const std::vector<uint64_t> ends = TRY(pair->numbers());
    if (ends.size() != 2 || ends[0] > ends[1] || ends[1] > size) {
      return pair->fault(fmt::format("expected [START, END], up to {}", size));
    }
    within = {ends[0], ends[1]};
  }
  rules.memories.push_back({rule, memory, within, TRY(number_or(table, "read", ~uint64_t{0})),
                            TRY(number_or(table, "write", ~uint64_t{0}))});
  return {};
}

Result<> read_threads(const ChipSpec& chip, const Rule& rule, const Value& table, Rules& rules) {
  TRY(table.only_keys({"check", "reason", "errno", "threads", "notify_bits"}));
  rules.threads.push_back({rule, TRY(number_or(table, "threads", chip.threads)),
                           TRY(number_or(table, "notify_bits", chip.notify_bits))});
  return {};
}

Result<> read_targets(const ChipSpec& /*chip*/, const Rule& rule, const Value& table,
                      Rules& rules) {
  TRY(table.only_keys({"check", "reason", "errno", "targets"}));
  TargetRule target{rule};
  for (const Value& name : TRY(TRY(table.at("targets"))->items())) {
    target.selections.push_back(TRY(name.one_of<Operation>({{"dpu", Operation::kSelectDpu},
                                                            {"group", Operation::kSelectGroup},
                                                            {"all", Operation::kSelectAll}})));
  }
  rules.targets.push_back(std::move(target));
  return {};
}

Result<> pin(Setting setting, const Rule& rule, const Value& list, uint64_t most, Rules& rules) {
  const auto [place, is_new] = rules.settings.emplace(setting, PinnedValues{rule});
  if (!is_new) {
    return list.fault(fmt::format("rule '{}' has values for this; take its id to replace it",
                                  place->second.rule.id));
  }
  if (TRY(list.items()).empty()) return list.fault("the list is empty");
  for (const Value& item : TRY(list.items())) {
    const uint64_t value = TRY(item.number_up_to(most));
    if (setting.first == Operation::kSoftReset &&
        std::ranges::count(kClocks, value, &Clock::division) == 0) {
      return item.fault("expected 8, 4, 3 or 2");
    }
    place->second.values.push_back(value);
  }
  return {};
}

struct NamedSetting {
  std::string_view name;
  Operation operation;
  uint64_t most = 0;
};

constexpr std::array kSettings{
    NamedSetting{"clock_division", Operation::kSoftReset, 8},
    NamedSetting{"pc_mode", Operation::kPcMode, 4},
    NamedSetting{"thermal_threshold", Operation::kThermalThreshold, 7},
    NamedSetting{"bit_order", Operation::kBitOrder, 0xFFFF'FFFF'FFFF},
    NamedSetting{"carousel_duration", Operation::kCarouselDuration, 0xFF},
    NamedSetting{"carousel_sampling", Operation::kCarouselSampling, 0xFF},
    NamedSetting{"iram_repair", Operation::kIramRepair, 0xFFFF'FFFF},
    NamedSetting{"wram_repair", Operation::kWramRepair, 0xFFFF'FFFF},
    NamedSetting{"register_file_timing", Operation::kRegisterFileTiming, 0xFF},
};

Result<uint8_t> read_dma_register(const Value& list) {
  const auto number = list.key().size() == 2 ? parse_quantity("0x" + list.key()) : std::nullopt;
  if (!number) return list.fault("expected a register's two hexadecimal digits");
  return static_cast<uint8_t>(*number);
}

Result<> read_values(const ChipSpec& /*chip*/, const Rule& rule, const Value& table, Rules& rules) {
  TRY(table.only_keys({"check", "reason", "errno", "settings", "dma_registers"}));
  for (const Value& list : TRY(table.entries_of("settings"))) {
    const auto* setting = std::ranges::find(kSettings, list.key(), &NamedSetting::name);
    if (setting == kSettings.end()) {
      std::array<std::string_view, kSettings.size()> names;
      std::ranges::transform(kSettings, names.begin(), &NamedSetting::name);
      return list.unknown("setting", list.key(), names);
    }
    TRY(pin({setting->operation, 0}, rule, list, setting->most, rules));
  }
  for (const Value& list : TRY(table.entries_of("dma_registers"))) {
    TRY(pin({Operation::kDmaRegister, TRY(read_dma_register(list))}, rule, list, 0xFF, rules));
  }
  return {};
}

// The clock division that a rank reports is the smallest that its chips tolerate.
Result<> check_clock(const policy::Profile& profile, const Rules& rules) {
  const auto pinned = rules.settings.find({Operation::kSoftReset, 0});
  const auto reported = profile.match.attributes.find("clock_division");
  if (pinned == rules.settings.end() || reported == profile.match.attributes.end()) return {};
  const uint64_t fastest = std::ranges::min(pinned->second.values);
  if (std::to_string(fastest) >= reported->second) return {};  // both are single digits
  return fail(
      fmt::format("{}: rule '{}' allows clock_division {}, but these ranks need at least {}",
                  profile.name, pinned->second.rule.id, fastest, reported->second));
}

}  // namespace

std::string name_of(Setting setting) {
  const auto* named = std::ranges::find(kSettings, setting.first, &NamedSetting::operation);
  if (named != kSettings.end()) return std::string(named->name);
  return fmt::format("DMA register {:02X}", setting.second);
}

Result<Rules> read_rules(const ChipSpec& chip, const policy::Policy& policy) {
  Rules rules;
  for (const auto& [rule, table] : policy.guard_rules) {
    const auto read = TRY(TRY(table->at("check"))
                              ->one_of<decltype(&read_memory)>({{"memory", read_memory},
                                                                {"threads", read_threads},
                                                                {"targets", read_targets},
                                                                {"values", read_values}}));
    TRY(read(chip, rule, *table, rules));
  }
  TRY(check_clock(policy.profile, rules));
  return rules;
}

}  // namespace devgate::drivers::upmem::guard
