// Random policies for the toy profile, over so few values that every request can be tried.
#pragma once

#include <fmt/format.h>

#include "policy/review/attempt.h"
#include "tests/unit/support/policies.h"
#include "tests/unit/support/property.h"

namespace devgate::test {

inline constexpr uint64_t kFewValues = 12;
inline constexpr uint64_t kFewPages = 3;

inline std::string one_of(std::initializer_list<const char*> choices) {
  return *std::next(choices.begin(), static_cast<ptrdiff_t>(pick(0, choices.size())));
}

inline std::string random_condition() {
  const std::string field = "field = '" + one_of({"a", "start", "length"}) + "', ";
  const uint64_t low = pick(0, kFewValues / 2);
  const uint64_t high = pick(low, kFewValues - 2);
  const auto few = [] { return pick(0, kFewValues - 2); };
  switch (pick(0, 6)) {
    case 0:
      return field + fmt::format("range = [{}, {}]", low, high);
    case 1:
      return field + fmt::format("mask = {}", few());
    case 2:
      return field + fmt::format("align = {}", pick(1, 7));
    case 3:
      return fmt::format("fields = [{}], within = [{}, {}]",
                         one_of({"'start', 'length'", "'length', 'start'", "'a', 'length'"}), low,
                         high);
    case 4:
      return field + fmt::format("values = [{}, {}, {}]", few(), few(), few());
    default:
      return fmt::format("fields = ['a', '{}'], tuples = [[{}, {}], [{}, {}]]",
                         one_of({"start", "length"}), few(), few(), few(), few());
  }
}

// One page has at most one allowing window, so that any choice compiles.
inline std::string random_rule() {
  const uint64_t page = pick(0, kFewPages);
  const uint64_t start = (page * kPageSize) + (pick(0, 2) * kPageSize / 2);
  const auto window = [&](const std::string& id, const std::string& rest, uint64_t first,
                          uint64_t length) {
    return fmt::format(
        "window.{}-{} = {{ reason = 'r', region = 'regs', {}, ranges = [[{}, {}]] }}\n", id, page,
        rest, first, length);
  };
  switch (pick(0, 10)) {
    case 0:
      return fmt::format("{0}.{0}-it = {{ reason = 'r', ioctls = ['{1}'] }}\n",
                         one_of({"allow", "deny"}), one_of({"SET", "PING"}));
    case 1:
      return window("open", "mode = 'direct', access = 'read-write'", page * kPageSize, kPageSize);
    case 2:
      return window("open", "mode = 'checked', access = '" + one_of({"read", "read-write"}) + "'",
                    start, kPageSize / 2);
    case 3:
      return window("hole", "mode = 'deny'", start, kPageSize / 2);
    default:
      return fmt::format("require.check-{} = {{ reason = 'r', ioctls = ['SET'], {} }}\n",
                         pick(0, 4), random_condition());
  }
}

// A rule to a layer, so that a later one can replace an earlier.
inline std::vector<std::string> with_random_rules(std::vector<std::string> layers, uint64_t most) {
  if (layers.empty()) layers.emplace_back("allow.set = { reason = 'r', ioctls = ['SET'] }\n");
  for (uint64_t count = pick(0, most + 1); count > 0; --count) layers.push_back(random_rule());
  return layers;
}

// Each class of request that those rules can tell apart.
inline std::vector<review::Attempt> every_attempt(const Loaded& toy) {
  using Kind = review::Attempt::Kind;
  const policy::Ioctl& set = toy.ioctl("SET");
  std::vector<review::Attempt> all{{Kind::kIoctl, toy.ioctl("PING").index}};
  for (uint64_t index = 0; index < kFewValues * kFewValues * kFewValues; ++index) {
    review::Attempt attempt{Kind::kIoctl, set.index, std::vector<std::byte>(set.size)};
    uint64_t rest = index;
    for (const char* name : {"a", "start", "length"}) {
      const uint64_t value = std::exchange(rest, rest / kFewValues) % kFewValues;
      const policy::Field& field = Loaded::named(set.fields, name);
      field.store(attempt.argument, value == kFewValues - 1 ? field.largest() : value);
    }
    all.push_back(std::move(attempt));
  }
  for (uint64_t start = 0; start < kFewPages * kPageSize; start += kPageSize / 2) {
    for (const uint64_t length : {uint64_t{4}, kPageSize}) {
      for (const Access access : {kRead, kWrite})
        all.push_back(
            {.kind = Kind::kTransfer, .offsets = {start, start + length}, .access = access});
    }
    if (page_aligned(start))
      all.push_back(
          {.kind = Kind::kMap, .offsets = {start, start + kPageSize}, .access = kReadWrite});
  }
  return all;
}

// A mapping counts only if it gives the pages.
inline Checked<Rule> decide(const policy::Policy& policy, const review::Attempt& attempt) {
  const Rule rule = TRY(review::decide_by_tables(policy, attempt));
  if (attempt.kind != review::Attempt::Kind::kMap) return rule;
  const auto parts = TRY(policy.windows[0].decide_mapping(attempt.offsets, attempt.access));
  if (parts.front().mode == policy::Mode::kDirect) return rule;
  return refuse(rules::kNotDirect, "");
}

}  // namespace devgate::test
