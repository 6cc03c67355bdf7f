#include <fmt/core.h>

#include "drivers/review.h"
#include "policy/base/json.h"
#include "policy/base/text.h"
#include "policy/review/words.h"
#include "proxy/os/files.h"
#include "tools/devgate/policy/commands.h"
#include "tools/devgate/policy/load.h"

namespace devgate::cli {
namespace {

struct Change {
  std::string_view way;
  const policy::Policy* policy = nullptr;
  review::Widening widening;
};

constexpr std::string_view kOpened = "opened";

Result<std::unique_ptr<const policy::Catalog>> compile_side(policy::Sources sources,
                                                            const std::string& name) {
  if (name == "default" && !os::status_at(AT_FDCWD, name)) return compile(sources);
  return compile(TRY(with_policies(std::move(sources), {&name, 1})));
}

// A variable grants a program nothing, so a change to the environment is never a widening.
void compare_environments(const policy::Policy& before, const policy::Policy& after,
                          std::vector<Change>& changes) {
  if (before.environments != after.environments)
    changes.push_back({"changed", &after, {"the environment"}});
}

std::string as_text(std::span<const Change> changes) {
  if (changes.empty()) return "The two policies allow the same.\n";
  std::vector<Row> rows{{"CHANGE", "PROFILE", "WHAT", "RULE", "EXAMPLE"}};
  for (const auto& [way, policy, widening] : changes) {
    rows.push_back({fmt::format("{}{}", widening.is_certain ? "" : "maybe ", way),
                    policy->profile.name, widening.what, std::string(widening.was_refused_by.id),
                    widening.example});
  }
  return format_table(rows);
}

std::string as_json(std::span<const Change> changes) {
  Json all = Json::array();
  for (const auto& [way, policy, widening] : changes) {
    all.push_back({{"change", way},
                   {"certain", widening.is_certain},
                   {"profile", policy->profile.name},
                   {"what", widening.what},
                   {"rule", widening.was_refused_by.id},
                   {"example", widening.example}});
  }
  return json_document("changes", std::move(all));
}

Result<int> diff(const common::Arguments& arguments) {
  const policy::Sources sources = TRY(chosen_sources(arguments));
  const auto old = TRY(compile_side(sources, arguments.one("OLD")));
  const auto now = TRY(compile_side(sources, arguments.one("NEW")));
  const policy::Policy* only =
      arguments.has("--device") ? TRY(policy_for(arguments.one("--device"), *now)) : nullptr;
  std::vector<Change> changes;
  for (const policy::Policy& after : now->policies()) {
    if (only != nullptr ? only != &after : !review::is_for_devices(after.profile)) continue;
    const policy::Policy& before = *old->find(after.profile.name);
    for (review::Widening& widening : review::widenings_between(before, after))
      changes.push_back({kOpened, &after, std::move(widening)});
    // What the new policy closes is what a change back to the old one would widen.
    // NOLINTNEXTLINE(readability-suspicious-call-argument)
    for (review::Widening& widening : review::widenings_between(after, before))
      changes.push_back({"closed", &after, std::move(widening)});
    compare_environments(before, after, changes);
  }
  std::ranges::stable_sort(changes, std::greater(), &Change::way);
  common::print(arguments.has("--json") ? as_json(changes) : as_text(changes));
  const bool widens = std::ranges::count(changes, kOpened, &Change::way) > 0;
  const bool fails = arguments.has("--fail-on-widen") ? widens : !changes.empty();
  return fails ? common::kFindings : common::kNoFindings;
}

}  // namespace

common::Command diff_command() {
  return {"diff",
          "Compare what two policies allow",
          {{"OLD", "OLD", "A policy file, a shipped policy's name, or `default`", false, true},
           {"NEW", "NEW", "The policy to compare with OLD, named in the same way", false, true},
           {"--fail-on-widen", "", "Exit with 1 only if NEW allows something that OLD refuses"},
           {"--device", "DEVICE", "Only this profile's policy"},
           {"--policy", "FILE", "A policy to apply before both (repeatable)", true},
           profiles_option(),
           common::json_option()},
          &diff,
          "Example:\n  devgate policy diff default compute --device wormhole"};
}

}  // namespace devgate::cli
