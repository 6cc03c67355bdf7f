#include "tools/devgate/policy/explanation.h"

#include <fmt/core.h>

#include "policy/base/json.h"
#include "policy/base/text.h"
#include "policy/review/widenings.h"
#include "policy/review/words.h"

namespace devgate::cli {
namespace {

using review::Attempt;

struct Decoded {
  std::string name;
  uint64_t value = 0;
  bool is_assumed = false;
};

// The region in which an access starts, and its offset there.
std::pair<std::string, uint64_t> place_of(const policy::Profile& profile, const Attempt& attempt) {
  for (const policy::Region& region : profile.regions) {
    for (const uint64_t base : {region.offsets.start, region.shown_at}) {
      const uint64_t start = attempt.offsets.start;
      if (region.on == attempt.descriptor && start >= base &&
          start - base < region.offsets.length())
        return {region.name, start - base};
    }
  }
  return {"", attempt.offsets.start};
}

bool is_access(const Attempt& attempt) {
  return attempt.kind == Attempt::Kind::kTransfer || attempt.kind == Attempt::Kind::kMap;
}

std::vector<Decoded> fields_of(const Explanation& about) {
  const Attempt& attempt = about.call.attempt;
  if (is_access(attempt)) {
    return {{"offset", place_of(about.policy->profile, attempt).second},
            {"length", attempt.offsets.length()}};
  }
  std::vector<Decoded> fields;
  if (attempt.kind != Attempt::Kind::kIoctl) return fields;
  for (const policy::Field& field : about.policy->profile.ioctls[attempt.ioctl].fields)
    fields.push_back(
        {field.name, field.load(attempt.argument), about.call.assumed.contains(field.name)});
  return fields;
}

std::string region_of(const Explanation& about) {
  return is_access(about.call.attempt) ? place_of(about.policy->profile, about.call.attempt).first
                                       : "";
}

std::string origin_of(const Explanation& about) {
  if (about.policy == nullptr) return "";
  const Value* origin = review::origin_of(*about.policy, about.decision.rule);
  return origin == nullptr ? "" : origin->place();
}

std::string error_of(const Decision& decision) {
  return decision.allowed ? "" : review::name_of_error(decision.error, decision.status);
}

std::string condition_of(const Explanation& about) {
  if (about.call.attempt.kind != Attempt::Kind::kIoctl) return "";
  for (const policy::FieldCheck& check : about.policy->ioctls[about.call.attempt.ioctl].checks) {
    if (check.rule.id == about.decision.rule) return review::in_words(check);
  }
  return "";
}

// A quota only limits an amount, so raising it overrides no protection.
bool is_protection(const Decision& refusal) { return !refusal.rule.starts_with("quota."); }

std::string remedy_outside_policy(std::string_view rule) {
  if (rule == rules::kUnknownIoctl.id) {
    return "No policy can allow a request that the profile does not describe. Add the request to "
           "the profile, then allow it in a policy; see adding-a-device.md in the manual.";
  }
  if (rule == rules::kNotGranted.id) return "Ask for this device when you start the sandbox.";
  if (rule == rules::kUnavailable.id || rule == "guard.unreachable")
    return "The policy did not refuse this request: the worker or the device failed to serve it.";
  return "This rule holds whatever the policy says, so the program has to change.";
}

std::string change_as_text(const Explanation& about) {
  if (about.decision.allowed) return "";
  if (about.change.empty()) {
    if (about.had_other_policy && review::depends_on_policy(about.decision.rule)) return "";
    return review::depends_on_policy(about.decision.rule)
               ? "\nNo change to the policy was found that would allow this request.\n"
               : "\n" + remedy_outside_policy(about.decision.rule) + "\n";
  }
  std::string text =
      fmt::format("\nThe smallest change that {}, as one more --policy file:\n\n",
                  about.is_tried && !about.remaining
                      ? "allows it"
                      : "stops rule " + printable(about.decision.rule) + " from refusing it");
  for (std::string_view rest = about.change; !rest.empty();
       rest.remove_prefix(rest.find('\n') + 1)) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    text += line.empty() ? "\n" : "    " + printable(line) + "\n";
  }
  text += "\n";
  text += about.dangers();
  if (about.remaining) {
    text += printable(fmt::format("With this change, rule {} still refuses the request: {}",
                                  about.remaining->rule, about.remaining->reason)) +
            "\n";
  }
  if (!about.is_tried)
    text +=
        "The change is untested, since an audit record does not hold the whole request. To test "
        "it, run the program with --record FILE, and pass that file to --trace.\n";
  return text;
}

}  // namespace

std::string Explanation::dangers() const {
  std::string text;
  for (const Decision& lifted : overridden) {
    if (is_protection(lifted))
      text += printable(fmt::format("Dangerous: it overrides {}. {}", lifted.rule, lifted.reason)) +
              "\n";
  }
  for (const std::string& defeated : defeated_rules)
    text += "Dangerous: " + printable(defeated) + ".\n";
  return text;
}

std::string Explanation::text() const {
  std::vector<Row> rows{
      {"Request", call.name + (policy == nullptr ? "" : " on " + policy->profile.name)}};
  const auto add = [&](const char* label, const std::string& words) {
    if (!words.empty()) rows.push_back({label, words});
  };
  add("  region", region_of(*this));
  for (const auto& [name, value, is_assumed] : fields_of(*this)) {
    const std::string words = fmt::format("{:#x}{}", value, is_assumed ? " (assumed)" : "");
    rows.push_back({"  " + name, is_assumed && is_from_record ? "(not in the record)" : words});
  }
  add("Verdict", decision.allowed ? "allowed" : "refused with " + error_of(decision));
  add("Rule", decision.rule);
  add("From", origin_of(*this));
  add("Reason", decision.reason);
  add("It requires", condition_of(*this));
  add("Detail", decision.detail);
  for (const std::string& note : notes) add("Note", note);
  return format_table(rows) + change_as_text(*this);
}

std::string Explanation::json() const {
  Json fields = Json::array();
  for (const auto& [name, value, is_assumed] : fields_of(*this))
    fields.push_back({{"name", name}, {"value", value}, {"assumed", is_assumed}});
  Json whole{{"request", call.name},
             {"profile", policy == nullptr ? "" : policy->profile.name},
             {"region", region_of(*this)},
             {"fields", std::move(fields)},
             {"verdict", decision.allowed ? "allow" : "deny"},
             {"error", error_of(decision)},
             {"rule", decision.rule},
             {"from", origin_of(*this)},
             {"reason", decision.reason},
             {"condition", condition_of(*this)},
             {"detail", decision.detail},
             {"notes", notes},
             {"change", nullptr}};
  if (!change.empty()) {
    Json& changed =
        whole["change"] = {{"policy", change},
                           {"tried", is_tried},
                           {"dangerous", std::ranges::any_of(overridden, is_protection)}};
    for (const Decision& lifted : overridden) changed["overrides"].push_back(lifted.rule);
    changed["undoes"] = defeated_rules;
    changed["then_refused_by"] = remaining ? Json(remaining->rule) : Json();
  }
  return json_document("explanation", std::move(whole));
}

}  // namespace devgate::cli
