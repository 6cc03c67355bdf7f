#include "drivers/tenstorrent/review.h"

#include <fmt/core.h>

#include "drivers/tenstorrent/guard/place.h"
#include "drivers/tenstorrent/target_widenings.h"
#include "policy/base/spelling.h"
#include "policy/review/words.h"

namespace devgate::drivers::tenstorrent {
namespace {

using namespace guard;
using namespace review;

struct Switch {
  std::optional<Rule> Rules::* rule;
  std::string_view what;
  std::string_view example;
};

constexpr std::array kSwitches{
    Switch{&Rules::aim, "linked windows and multicast reads", "a window aimed with linked=1"},
    Switch{&Rules::alignment, "NoC requests that are not aligned",
           "a NoC read from address 1 to 0"},
    Switch{&Rules::bounds, "NoC requests that leave a memory", "a NoC read of two registers"},
    Switch{&Rules::request_flags, "NoC requests with any flags", "a linked NoC write"},
    Switch{&Rules::pcie_dma, "DMA with memory that is not pinned", "a DMA transfer to address 0"},
    Switch{&Rules::cores, "running code on the card",
           "a store of 0 to a tile's soft reset register"},
    Switch{&Rules::hang, "using a card that has hung", "a read after one that got no answer"},
};

// Returns nothing if no rule limits the length.
std::optional<std::pair<Rule, uint64_t>> strictest_length(const Rules& rules) {
  if (rules.lengths.empty()) return std::nullopt;
  return std::ranges::min(rules.lengths, {}, &std::pair<Rule, uint64_t>::second);
}

void compare_lengths(const Rules& old, const Rules& now, std::vector<Widening>& widenings) {
  const auto before = strictest_length(old);
  const auto after = strictest_length(now);
  if (!before || (after && after->second <= before->second)) return;
  widenings.push_back({after ? fmt::format("NoC requests of up to {} bytes", after->second)
                             : "NoC requests of any length",
                       fmt::format("a NoC read of {} bytes", after ? after->second : 0),
                       before->first});
}

void compare_messages(const Rules& old, const Rules& now, std::vector<Widening>& widenings) {
  for (uint64_t code = 0; old.messages && code <= 0xFF; ++code) {
    if (std::ranges::count(old.message_codes, code) > 0) continue;
    if (now.messages && std::ranges::count(now.message_codes, code) == 0) continue;
    widenings.push_back(
        {now.messages ? "more messages to the firmware" : "any message to the firmware",
         fmt::format("the message {:#x}", code), *old.messages});
    return;
  }
}

void find_direct_registers(const policy::Policy& policy, std::vector<Finding>& findings) {
  std::set<std::string_view> reported;
  for (const policy::WindowTable& table : policy.windows) {
    for (const policy::Window& window : table.all()) {
      const std::string& region = policy.profile.regions[window.region].name;
      if (window.mode != policy::Mode::kDirect || region == "direct_windows" ||
          region == "dma_buffers" || !reported.insert(window.rule.id).second) {
        continue;
      }
      findings.push_back({&kUndoes, origin_of(policy, window.rule.id),
                          fmt::format("the direct window '{}' would undo the NoC guard, which has "
                                      "to see each access to {}; so the guard refuses to map it",
                                      window.rule.id, region)});
    }
  }
}

bool reaches_an_initiator(const ChipSpec& chip, const TargetRule& target) {
  const auto reaches = [&](TileKind kind, Extent range) {
    constexpr Extent kLow{0, 0xFFFF'FFFF};
    return initiator_part(chip, {{kind, {}}, range.clipped_to(kLow)}).has_value();
  };
  return target.access.write && std::ranges::any_of(target.kinds, [&](TileKind kind) {
           return std::ranges::any_of(target.ranges,
                                      [&](Extent range) { return reaches(kind, range); });
         });
}

bool add_message(const Rules& rules, const policy::Policy& policy, uint64_t message, Draft& draft) {
  if (!rules.messages || (message ^ kCodePrefix) > 0xFF) return false;
  std::vector<std::string> codes;
  codes.reserve(rules.message_codes.size() + 1);
  for (const uint64_t code : rules.message_codes) codes.push_back(fmt::format("{:#x}", code));
  if (std::ranges::count(rules.message_codes, message ^ kCodePrefix) == 0)
    codes.push_back(fmt::format("{:#x}", message ^ kCodePrefix));
  draft.edit(policy, rules.messages->id)["codes"] = toml_list(codes);
  return true;
}

// `detail` is a place as `describe` formats it.
bool add_target(const Rules& rules, const policy::Policy& policy, const std::string& detail,
                Draft& draft) {
  const RefusalDetails details(detail);
  const std::string tile = details.text("tile");
  const size_t comma = tile.find(',');
  const auto start = details.number("address");
  const auto range =
      start ? Extent::of(*start, details.number("length").value_or(0)) : std::nullopt;
  if (comma == std::string::npos || !range) return false;
  const auto x = parse_quantity(tile.substr(1, comma - 1));
  const auto y = parse_quantity(tile.substr(comma + 1, tile.size() - comma - 2));
  if (!x || !y) return false;
  const std::string_view access = review::name_of(detail.ends_with(" write") ? kReadWrite : kRead);
  const std::string id = fmt::format("open-tile-{}-{}-{}", *x, *y, access);
  std::vector<Extent> ranges{*range};
  for (const TargetRule& target : rules.targets) {
    if (target.rule.id == id)
      ranges.insert(ranges.end(), target.ranges.begin(), target.ranges.end());
  }
  Draft::Table& table = draft.add(policy, "guard", id, kReasonToFillIn);
  table["check"] = toml_text("target");
  table["tiles"] = toml_list(std::array{toml_text(details.text("kind"))});
  table["at"] = fmt::format("[[{}, {}]]", *x, *y);
  table["access"] = toml_text(access);
  table["ranges"] = toml_ranges(merged(std::move(ranges)));
  return true;
}

// Cuts the refused range out of a denying rule, and leaves its other ranges denied.
bool carve(const TargetRule& target, const policy::Policy& policy, const RefusalDetails& details,
           Draft& draft) {
  const auto hole =
      Extent::of(details.number("address").value_or(0), details.number("length").value_or(0));
  if (!hole || hole->empty() || target.denies_whole_tiles()) return false;
  std::vector<Extent> left;
  for (const Extent range : target.ranges) add_all_but(range, *hole, left);
  left = merged(std::move(left));
  if (left.empty()) return false;
  draft.edit(policy, target.rule.id)["ranges"] = toml_ranges(left);
  return true;
}

class CardReview final : public GuardReview {
 public:
  explicit CardReview(const ChipSpec& chip) : chip_(chip) {}

  void add_widenings(const policy::Policy& before, const policy::Policy& after,
                     std::vector<Widening>& widenings) const override {
    const Rules old = rules_of(before);
    const Rules now = rules_of(after);
    for (const auto& [rule, what, example] : kSwitches) {
      const std::optional<Rule>& earlier = old.*rule;
      if (earlier && !(now.*rule))
        widenings.push_back({std::string(what), std::string(example), *earlier});
    }
    compare_lengths(old, now, widenings);
    if (chip_.wormhole) compare_messages(old, now, widenings);
    add_target_widenings(chip_, old, now, after, widenings);
  }

  void add_findings(const policy::Policy& policy, std::vector<Finding>& findings) const override {
    const Rules rules = rules_of(policy);
    find_direct_registers(policy, findings);
    for (const TargetRule& target : rules.targets) {
      const auto add = [&](const FindingKind& kind, std::string_view words) {
        findings.push_back({&kind, origin_of(policy, target.rule.id),
                            fmt::format("rule '{}' {}", target.rule.id, words)});
      };
      if (!target.denies() && is_all_denied(chip_, rules, target)) {
        add(kNeverMatches, "never matches: it names nothing that exists and is not denied");
      } else if (rules.lengths.empty() && reaches_an_initiator(chip_, target)) {
        add(kUndoes, "lets the host start NoC requests, and no length rule is left to judge them");
      }
    }
  }

  bool amend(const policy::Policy& policy, const Refusal& refusal, Draft& draft) const override {
    const Rules rules = rules_of(policy);
    const RefusalDetails details(refusal.detail);
    if (refusal.rule.id == kNoTarget.id) return add_target(rules, policy, refusal.detail, draft);
    if (const auto message = details.number("message"))
      return add_message(rules, policy, *message, draft);
    for (const TargetRule& target : rules.targets) {
      if (target.rule.id == refusal.rule.id) return carve(target, policy, details, draft);
    }
    for (const auto& [rule, most] : rules.lengths) {
      const uint64_t length = details.number("length").value_or(0);
      if (rule.id != refusal.rule.id || length == 0 || length > chip_.packet_size) continue;
      draft.edit(policy, rule.id)["max_length"] = toml_number(std::max(length, most));
      return true;
    }
    return false;
  }

  std::vector<std::string_view> permissions(const policy::Policy& policy) const override {
    std::vector<std::string_view> ids;
    const Rules rules = rules_of(policy);
    for (const TargetRule& target : rules.targets) {
      if (!target.denies()) ids.push_back(target.rule.id);
    }
    return ids;
  }

 private:
  Rules rules_of(const policy::Policy& policy) const { return read_rules(chip_, policy).value(); }

  const ChipSpec& chip_;
};

}  // namespace

std::unique_ptr<review::GuardReview> make_review(const guard::ChipSpec& chip) {
  return std::make_unique<CardReview>(chip);
}

}  // namespace devgate::drivers::tenstorrent
