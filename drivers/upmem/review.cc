// Two policies can differ only at the few numbers that their rules name. So the review runs the
// guard's own Checker on each of those numbers.
#include "drivers/upmem/review.h"

#include <fmt/format.h>

#include <set>

#include "drivers/api/family.h"
#include "drivers/upmem/guard/rule_checker.h"

namespace devgate::drivers::upmem {
namespace {

using namespace guard;
using namespace review;

// Keeps one widening for each rule and kind of request.
class Comparison {
 public:
  Comparison(const RuleChecker& old, const RuleChecker& now, std::vector<Widening>& widenings)
      : old_(old), now_(now), widenings_(widenings) {}

  template <class Ask>
  void ask(const Ask& of, const std::string& what, const std::string& example,
           const Value* origin = nullptr) {
    const Checked<> earlier = of(old_);
    if (earlier || !of(now_) || !seen_.emplace(earlier.error().rule.id, what).second) return;
    widenings_.push_back({what, example, earlier.error().rule, origin});
  }

  void command(Command command, const std::string& what, const Value* origin = nullptr) {
    ask([&](const RuleChecker& checker) { return checker.command(command, 0); }, what,
        fmt::format("a command with the operand {:#x}", command.operand), origin);
  }

  void memory(Memory memory, std::string_view name, uint64_t size) {
    std::set<uint64_t> edges{0, size};
    for (const RuleChecker* checker : {&old_, &now_}) {
      for (const MemoryRule& rule : checker->rules.memories) {
        if (rule.memory == memory) edges.insert({rule.within.start, rule.within.end});
      }
    }
    for (const uint64_t edge : edges) {
      for (const Extent range :
           {Extent{edge, edge + 1}, Extent{edge - 1, edge}, Extent{edge, edge}}) {
        if (range.start <= range.end && range.end <= size) access(memory, name, range);
      }
    }
  }

 private:
  void access(Memory memory, std::string_view name, Extent range) {
    for (const bool write : {false, true}) {
      const std::string verb = write ? "write" : "read";
      for (size_t bit = 0; bit <= kSlots; ++bit) {
        const uint64_t dpus = bit == kSlots ? 0 : uint64_t{1} << bit;
        ask([&](const RuleChecker& checker) { return checker.access(memory, range, dpus, write); },
            fmt::format("more {}s of {}", verb, name),
            fmt::format("{} {} start={:#x} end={:#x} dpus={:#x}", verb, name, range.start,
                        range.end, dpus));
      }
    }
  }

  const RuleChecker& old_;
  const RuleChecker& now_;
  std::vector<Widening>& widenings_;
  std::set<std::pair<std::string_view, std::string>> seen_;
};

std::string toml_values(std::span<const uint64_t> values) {
  std::vector<std::string> items;
  for (const uint64_t value : values) items.push_back(toml_number(value));
  return toml_list(items);
}

class RankReview final : public GuardReview {
 public:
  explicit RankReview(const ChipSpec& chip) : chip_(chip) {}

  void add_widenings(const policy::Policy& before, const policy::Policy& after,
                     std::vector<Widening>& widenings) const override {
    const RuleChecker old{chip_, read_rules(chip_, before).value()};
    const RuleChecker now{chip_, read_rules(chip_, after).value()};
    Comparison comparison(old, now, widenings);
    comparison.memory(Memory::kMram, "MRAM", kMramBytes);
    comparison.memory(Memory::kWram, "WRAM", chip_.wram_words);
    comparison.memory(Memory::kIram, "IRAM", chip_.iram_instructions);
    for (uint64_t bit = 0; bit < chip_.threads + chip_.notify_bits; ++bit)
      comparison.command({Operation::kSetRunBit, bit}, "setting more run bits");
    comparison.command({Operation::kSelectDpu}, "selecting one DPU");
    comparison.command({Operation::kSelectGroup}, "selecting a group");
    comparison.command({Operation::kSelectAll}, "selecting all DPUs");
    for (const auto& [setting, pinned] : now.rules.settings) {
      for (const uint64_t value : pinned.values) {
        comparison.command({setting.first, value, setting.second},
                           "more values of " + name_of(setting), origin_of(after, pinned.rule.id));
      }
    }
  }

  // A refusal's detail names the setting only if it is a DMA register. Any other setting can be
  // amended only if it is the only one in its rule.
  bool amend(const policy::Policy& policy, const Refusal& refusal, Draft& draft) const override {
    const RefusalDetails details(refusal.detail);
    const auto value = details.number("value");
    const std::string dma_register = details.text("register");
    if (!value) return false;
    std::vector<std::string> settings;
    std::vector<std::string> registers;
    size_t changed = 0;
    Rules rules = read_rules(chip_, policy).value();
    for (auto& [setting, pinned] : rules.settings) {
      if (pinned.rule.id != refusal.rule.id) continue;
      const bool is_register = setting.first == Operation::kDmaRegister;
      const std::string key =
          is_register ? fmt::format("{:02X}", setting.second) : name_of(setting);
      if (is_register ? key == dma_register : dma_register.empty()) {
        if (std::ranges::count(pinned.values, *value) == 0) pinned.values.push_back(*value);
        ++changed;
      }
      (is_register ? registers : settings).push_back(key + " = " + toml_values(pinned.values));
    }
    if (changed != 1) return false;
    Draft::Table& table = draft.edit(policy, refusal.rule.id);
    if (!settings.empty()) table["settings"] = fmt::format("{{ {} }}", fmt::join(settings, ", "));
    if (!registers.empty())
      table["dma_registers"] = fmt::format("{{ {} }}", fmt::join(registers, ", "));
    return true;
  }

  // Without a list of values, nothing could be sent.
  bool can_remove(const policy::GuardRule& rule) const override {
    return !rule_says(rule, "check", {"values"});
  }

 private:
  const ChipSpec& chip_;
};

}  // namespace

std::unique_ptr<review::GuardReview> make_review(const guard::ChipSpec& chip) {
  return std::make_unique<RankReview>(chip);
}

}  // namespace devgate::drivers::upmem
