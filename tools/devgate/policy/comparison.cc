#include "tools/devgate/policy/comparison.h"

#include <fmt/core.h>

#include "policy/base/json.h"
#include "policy/base/text.h"

namespace devgate::cli {
namespace {

std::string_view name_of(Difference difference) {
  constexpr std::array<std::string_view, 4> kNames{"newly refused", "newly allowed",
                                                   "still refused", "unjudged"};
  return kNames.at(static_cast<size_t>(difference));
}

}  // namespace

Difference difference_of(const ReplayedRequest& replayed) {
  const trace::Entry& entry = replayed.entry;
  const auto& [decision, guessed] = replayed.verdict;
  if (entry.refused != decision.has_value())
    return decision ? Difference::kNone : Difference::kStillRefused;
  if (guessed || !review::depends_on_policy(decision ? entry.rule : decision.error().rule.id))
    return Difference::kUnjudged;
  return decision ? Difference::kNewlyAllowed : Difference::kNewlyRefused;
}

bool Comparison::add(const ReplayedRequest& replayed, Difference difference,
                     std::string_view trace) {
  constexpr size_t kMostGroups = 10'000;  // a recorded rule's name can be anything
  constexpr size_t kLongestText = 200;
  ++requests_;
  if (difference == Difference::kNone) return false;
  const Checked<Rule>& decision = replayed.verdict.decision;
  std::string_view rule = decision ? replayed.entry.rule : decision.error().rule.id;
  if (groups_.size() >= kMostGroups && decision) rule = "(others)";
  const std::tuple key(difference, rule.substr(0, kLongestText), replayed.request(),
                       replayed.device());
  if (const auto found = groups_.find(key); found != groups_.end()) {
    ++found->second.count;
    return false;
  }
  const std::string& detail = decision ? replayed.entry.detail : decision.error().detail;
  groups_.emplace(Key(key),
                  Group{1, std::string(trace), replayed.number, detail.substr(0, kLongestText)});
  return true;
}

uint64_t Comparison::total(Difference difference) const {
  uint64_t sum = 0;
  for (const auto& [key, group] : groups_)
    sum += std::get<Difference>(key) == difference ? group.count : 0;
  return sum;
}

std::string Comparison::text() const {
  using enum Difference;
  std::vector<Row> rows{{"VERDICT", "RULE", "REQUEST", "DEVICE", "COUNT", "FIRST", "DETAIL"}};
  for (const auto& [key, group] : groups_) {
    const auto& [difference, rule, request, device] = key;
    rows.push_back({std::string(name_of(difference)), rule, request, device,
                    std::to_string(group.count),
                    fmt::format("{}{}{}", group.trace, group.trace.empty() ? "" : ":", group.first),
                    group.detail});
  }
  return (groups_.empty() ? "" : format_table(rows) + "\n") +
         fmt::format(
             "{} requests: {} newly refused, {} newly allowed, {} still refused, {} unjudged\n",
             requests_, total(kNewlyRefused), total(kNewlyAllowed), total(kStillRefused),
             total(kUnjudged));
}

std::string Comparison::json() const {
  using enum Difference;
  Json groups = Json::array();
  for (const auto& [key, group] : groups_) {
    const auto& [difference, rule, request, device] = key;
    groups.push_back({{"verdict", name_of(difference)},
                      {"rule", rule},
                      {"request", request},
                      {"device", device},
                      {"count", group.count},
                      {"trace", group.trace},
                      {"first", group.first},
                      {"detail", group.detail}});
  }
  return json_document("replay", {{"requests", requests_},
                                  {"newly_refused", total(kNewlyRefused)},
                                  {"newly_allowed", total(kNewlyAllowed)},
                                  {"still_refused", total(kStillRefused)},
                                  {"unjudged", total(kUnjudged)},
                                  {"groups", std::move(groups)}});
}

}  // namespace devgate::cli
