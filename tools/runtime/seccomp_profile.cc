#include "tools/runtime/seccomp_profile.h"

#include <linux/seccomp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <set>

#include "proxy/launch/denied_calls.h"
#include "tools/runtime/bit_patterns.h"

namespace devgate::runtime {
namespace {

struct Action {
  std::string name;
  int error = 0;

  static Action of(const Json& object, const char* key, const char* error_key) {
    const std::string name = text_of(object, key);
    const bool has_error = name == "SCMP_ACT_ERRNO" || name == "SCMP_ACT_TRACE";
    return {name, has_error ? member_or(EPERM, object, error_key) : 0};
  }

  // Any other action may let the call run, as a tracer can be one of the container's own processes.
  bool denies() const { return name == "SCMP_ACT_ERRNO" || kills(); }
  bool kills() const { return name == "SCMP_ACT_TRAP" || name.starts_with("SCMP_ACT_KILL"); }
  bool operator==(const Action&) const = default;
};

Action failing_with(int error) { return {"SCMP_ACT_ERRNO", error}; }

struct Condition {
  unsigned index = 0;
  std::string op;
  uint64_t value = 0;
  uint64_t value_two = 0;

  static Condition matching(unsigned index, BitPattern pattern) {
    return {index, "SCMP_CMP_MASKED_EQ", pattern.mask, pattern.bits};
  }

  // An unknown comparison holds for nothing.
  BitPatterns patterns() const {
    if (op == "SCMP_CMP_MASKED_EQ") return {{value, value_two & value}};
    const bool less = op == "SCMP_CMP_LT" || op == "SCMP_CMP_LE" || op == "SCMP_CMP_NE";
    const bool more = op == "SCMP_CMP_GT" || op == "SCMP_CMP_GE" || op == "SCMP_CMP_NE";
    BitPatterns all = without({BitPattern{}}, exactly(value));
    std::erase_if(all, [&](BitPattern one) { return one.bits > value ? !more : !less; });
    if (op == "SCMP_CMP_EQ" || op == "SCMP_CMP_LE" || op == "SCMP_CMP_GE") {
      all.push_back(exactly(value));
    }
    return all;
  }
  bool operator==(const Condition&) const = default;
};

struct Rule {
  Action action;
  std::vector<Condition> conditions;
};

// What a profile does with one call: `rules` all have conditions, unless there is just one.
struct Treatment {
  Action otherwise;
  std::vector<Rule> rules;

  bool is_unconditional() const { return rules.size() == 1 && rules[0].conditions.empty(); }
};

// Reads the profile as runc and crun pass it to libseccomp, and as libseccomp interprets it.
Treatment treatment_of(const Json& profile, const char* call) {
  Treatment treatment{Action::of(profile, "defaultAction", "defaultErrnoRet")};
  for (const Json& entry : member(profile, "syscalls")) {
    Rule rule{Action::of(entry, "action", "errnoRet")};
    if (!lists(member(entry, "names"), call) || rule.action == treatment.otherwise) continue;
    std::set<unsigned> indexes;
    for (const Json& given : member(entry, "args")) {
      rule.conditions.push_back({member_or(0U, given, "index"), text_of(given, "op"),
                                 member_or(uint64_t{0}, given, "value"),
                                 member_or(uint64_t{0}, given, "valueTwo")});
      indexes.insert(rule.conditions.back().index);
    }
    // The first unconditional rule swallows all others.
    if (rule.conditions.empty()) return {treatment.otherwise, {rule}};
    if (indexes.size() == rule.conditions.size()) {
      treatment.rules.push_back(rule);
      continue;
    }
    // If two conditions test one argument, any one of the rule's is enough.
    for (const Condition& one : rule.conditions) treatment.rules.push_back({rule.action, {one}});
  }
  return treatment;
}

void set_treatment(Json& profile, const char* call, const Treatment& treatment) {
  Json entries = Json::array();
  for (Json entry : member(profile, "syscalls")) {
    Json::array_t names = member_or(Json::array_t(), entry, "names");
    std::erase(names, Json(call));
    entry["names"] = names;
    if (!names.empty()) entries.push_back(std::move(entry));
  }
  for (const Rule& rule : treatment.rules) {
    if (rule.action == treatment.otherwise) continue;
    Json entry{{"names", Json::array({call})}, {"action", rule.action.name}};
    if (rule.action.error != 0 || rule.action == failing_with(0)) {
      entry["errnoRet"] = rule.action.error;
    }
    for (const Condition& one : rule.conditions) {
      entry["args"].push_back({{"index", one.index},
                               {"op", one.op},
                               {"value", one.value},
                               {"valueTwo", one.value_two}});
    }
    entries.push_back(std::move(entry));
  }
  profile["syscalls"] = std::move(entries);
}

void deny(Json& profile, const char* call, int error) {
  Treatment treatment = treatment_of(profile, call);
  for (Rule& rule : treatment.rules) {
    if (!rule.action.denies()) rule.action = failing_with(error);
  }
  if (!treatment.otherwise.denies() && !treatment.is_unconditional()) {
    // One rule must cover everything, so it takes the harshest action of those that it swallows.
    Action action = failing_with(error);
    for (const Rule& rule : treatment.rules) {
      if (rule.action.name != "SCMP_ACT_ERRNO") action = rule.action;
    }
    treatment.rules = {{action, {}}};
  }
  set_treatment(profile, call, treatment);
}

// Makes a call fail instead of killing: when `conditions` hold, or always if a rule names the call.
void fail_instead_of_killing(Json& profile, const char* call, std::vector<Condition> conditions) {
  Treatment treatment = treatment_of(profile, call);
  if (treatment.is_unconditional() && treatment.rules[0].action.kills()) {
    treatment.rules[0].action = failing_with(EPERM);
  } else if (treatment.rules.empty() && treatment.otherwise.kills()) {
    treatment.rules = {{failing_with(EPERM), std::move(conditions)}};
  } else {
    return;
  }
  set_treatment(profile, call, treatment);
}

// Gives rules that together match what `rule` does, except the `unwanted` values of one argument.
std::vector<Rule> narrowed(const Rule& rule, unsigned index, const BitPatterns& unwanted) {
  Rule others = rule;
  BitPatterns before{BitPattern{}};
  const auto tested = std::ranges::find(others.conditions, index, &Condition::index);
  if (tested != others.conditions.end()) {
    before = tested->patterns();
    others.conditions.erase(tested);
  }
  BitPatterns after = before;
  for (const BitPattern pattern : unwanted) after = without(after, pattern);
  if (after == before) return {rule};
  std::vector<Rule> rules;
  for (const BitPattern pattern : after) {
    rules.emplace_back(others).conditions.push_back(Condition::matching(index, pattern));
  }
  return rules;
}

Result<> deny_when(Json& profile, const char* call, unsigned index, const BitPatterns& unwanted) {
  const Treatment before = treatment_of(profile, call);
  const auto denies = [](const Rule& rule) { return rule.action.denies(); };
  if (before.is_unconditional() && denies(before.rules[0])) return {};
  Treatment after{before.otherwise};
  for (const Rule& rule : before.rules) {
    const auto parts = denies(rule) ? std::vector{rule} : narrowed(rule, index, unwanted);
    // Where allow and deny rules overlap, their shape decides which wins, so it has to stay.
    if (!parts.empty() && parts[0].conditions != rule.conditions &&
        std::ranges::any_of(before.rules, denies)) {
      return fail(std::string("its seccomp profile both allows and denies ") + call +
                  " by its arguments, which cannot be narrowed safely");
    }
    after.rules.insert(after.rules.end(), parts.begin(), parts.end());
  }
  if (before.is_unconditional() || !before.otherwise.denies()) {
    for (const BitPattern pattern : unwanted) {
      const std::vector conditions{Condition::matching(index, pattern)};
      if (std::ranges::count(after.rules, conditions, &Rule::conditions) > 0) continue;
      after.rules.push_back({failing_with(EPERM), conditions});
    }
  }
  set_treatment(profile, call, after);
  return {};
}

// Any argument after those in `arguments` could have any value.
Result<> check_may_allow(const Json& profile, const char* call,
                         const std::vector<uint64_t>& arguments) {
  const Treatment treatment = treatment_of(profile, call);
  bool allowed = !treatment.otherwise.denies();
  for (const Rule& rule : treatment.rules) {
    const auto holds = [&](const Condition& condition) {
      if (condition.index >= arguments.size()) return !rule.action.denies();
      return std::ranges::any_of(condition.patterns(), [&](BitPattern pattern) {
        return pattern.holds(arguments[condition.index]);
      });
    };
    if (!std::ranges::all_of(rule.conditions, holds)) continue;
    allowed = !rule.action.denies();
    if (!allowed) break;
  }
  if (allowed) return {};
  return fail(std::string("its seccomp profile denies ") + call +
              ", which devgate-enter needs to install its filter");
}

Result<> check_leaves_room(const Json& profile) {
  const Json& entries = member(profile, "syscalls");
  const auto notifies = [](const Json& entry) {
    return text_of(entry, "action") == "SCMP_ACT_NOTIFY";
  };
  if (!text_of(profile, "listenerPath").empty() ||
      text_of(profile, "defaultAction") == "SCMP_ACT_NOTIFY" ||
      std::ranges::any_of(entries, notifies)) {
    return fail("its seccomp profile has a listener of its own, and a process can have only one");
  }
  TRY(check_may_allow(profile, "seccomp",
                      {SECCOMP_SET_MODE_FILTER,
                       SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV}));
  TRY(check_may_allow(profile, "socket", {AF_UNIX}));
  TRY(check_may_allow(profile, "connect", {}));
  return check_may_allow(profile, "sendmsg", {});
}

}  // namespace

Result<Json> with_our_denials(const Json& profile) {
  Json merged = profile;
  // To runc, an empty profile is none.
  if (text_of(profile, "defaultAction").empty() && member(profile, "syscalls").empty()) {
    merged["defaultAction"] = "SCMP_ACT_ALLOW";
  }
  TRY(check_leaves_room(merged));
  // A call through any other ABI then kills its thread.
  merged["architectures"] = Json::array({"SCMP_ARCH_X86_64"});

  for (const launch::DeniedCall& call : launch::kDeniedCalls) deny(merged, call.name, call.error);
  constexpr uint64_t kInt = 0xffffffff;
  TRY(deny_when(merged, "ioctl", 1, {{kInt, TIOCSTI}, {kInt, TIOCLINUX}}));

  // A new user namespace gives every capability. clone3 hides its flags, and libc can do without
  // it.
  deny(merged, "clone3", ENOSYS);
  for (const char* call : {"clone", "unshare"}) {
    TRY(deny_when(merged, call, 0, {{CLONE_NEWUSER, CLONE_NEWUSER}}));
  }

  // Adoption tries these calls in the program's own thread, and can do without them.
  for (const char* call : {"get_mempolicy", "mbind", "userfaultfd"}) {
    fail_instead_of_killing(merged, call, {});
  }
  fail_instead_of_killing(merged, "unshare", {{0, "SCMP_CMP_EQ", CLONE_VM}});
  return merged;
}

}  // namespace devgate::runtime
