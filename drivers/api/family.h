// What a family of devices gives the rest of devgate. Each defines one in drivers/NAME/family.h.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "drivers/api/device.h"
#include "drivers/api/guard.h"
#include "drivers/api/model_host.h"
#include "drivers/api/model_info.h"
#include "drivers/api/routine.h"
#include "policy/base/document.h"
#include "policy/rules/policy.h"

namespace devgate::review {
class GuardReview;
}
namespace devgate::selftest {
struct Suite;
}

namespace devgate::drivers {

class Sysfs;

struct NoPart {};
inline constexpr NoPart kNoPart;

// It has no default, so a descriptor that leaves a member out does not compile.
template <class T>
struct Part {
  // NOLINTBEGIN(google-explicit-constructor): a descriptor lists the values themselves
  constexpr Part(NoPart /*none*/) : value() {}
  template <class Given>
    requires std::convertible_to<const Given&, T>
  constexpr Part(const Given& given) : value(given) {}
  // NOLINTEND(google-explicit-constructor)

  T value;
};

using Names = std::span<const std::string_view>;
using NextNumber = std::function<Result<uint64_t>()>;
// The keys of guard rules, as TOML, by the rules' ids.
using RuleTexts = std::map<std::string, std::string>;
// The headings and cells of one device's row in a table.
using Columns = std::vector<std::pair<std::string, std::string>>;

struct ModelEntry {
  Model info;
  Part<std::unique_ptr<Backend> (*)(ModelHost&, const ModelSettings&)> make;
};

// drivers/families.h, hand_over.h and review.h say what the functions of these names do.
struct Family {
  // A profile whose `guard` is one of these gets the members down to `find_uncleared`.
  Part<Names> guards;
  Part<Result<> (*)(const policy::Policy&)> check_rules;
  Part<Result<std::unique_ptr<Guard>> (*)(const policy::Policy&)> make_guard;
  Part<bool (*)(const policy::GuardRule&)> only_restricts;
  Part<std::unique_ptr<review::GuardReview> (*)(const policy::Profile&)> make_review;

  Part<Result<> (*)(const policy::Profile&, const Sysfs* host, Device&)> probe;
  Part<bool> probe_finds_nodes;
  Part<Result<> (*)(const policy::Policy&, const Device&)> check_fit;
  Part<Result<> (*)(const policy::Policy&, const Sysfs& host, std::span<Device* const>)>
      show_shares;
  Part<Result<std::vector<uint64_t>> (*)(const policy::Policy& wide, const policy::Policy& narrow)>
      encode_share;
  Part<Result<RuleTexts> (*)(const NextNumber&)> decode_share;
  Part<std::string (*)(const policy::Policy&)> find_uncleared;

  // A hand-over step whose `routine` is one of these gets the next two.
  Part<Names> routines;
  Part<Result<> (*)(std::string_view name, const RoutineTarget&)> run_routine;
  Part<std::string (*)(const Device&)> attachment_of;  // if the routines detach a backing file

  // Every family is asked for these.
  Part<Columns (*)(const AttributeMap&)> agent_columns;  // empty for another family's device
  Part<std::span<const ModelEntry>> models;
  Part<std::vector<selftest::Suite> (*)()> self_tests;
};

// Whether the rule's `key` is one of the `choices`.
inline bool rule_says(const policy::GuardRule& rule, std::string_view key,
                      std::initializer_list<std::string_view> choices) {
  const Value* value = rule.table->find(key);
  return value != nullptr && std::ranges::count(choices, value->text().value_or("")) > 0;
}

}  // namespace devgate::drivers
