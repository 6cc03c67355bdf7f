#include <fmt/core.h>

#include "drivers/review.h"
#include "policy/base/json.h"
#include "policy/base/text.h"
#include "tools/devgate/policy/commands.h"
#include "tools/devgate/policy/learner.h"
#include "tools/devgate/policy/load.h"

namespace devgate::cli {
namespace {

std::vector<std::string> remarks_on(const Learner& learner) {
  std::vector<std::string> remarks;
  for (const auto& [key, blocking] : learner.blocking_rules()) {
    const auto& [profile, rule] = key;
    remarks.push_back(
        blocking.is_lifted
            ? fmt::format("DANGEROUS, added as asked: {} on {} overrides {}. {}", blocking.example,
                          profile, rule, blocking.reason)
            : fmt::format("Not added, since it is dangerous: {} on {}. {} To add it: --accept {}",
                          blocking.example, profile, blocking.reason, rule));
  }
  if (learner.is_partial())
    remarks.emplace_back(
        "A trace begins late or is cut short, so the job may need more than this.");
  return remarks;
}

// Lists the widenings on every profile, since a section also applies to derived profiles.
Result<std::vector<std::string>> widenings_of(const policy::Sources& sources,
                                              const Learner& learner) {
  const auto base = TRY(compile(sources));
  const auto learnt = TRY(compile(with_draft(sources, learner.draft())));
  std::vector<std::string> remarks;
  for (const policy::Policy& policy : learnt->policies()) {
    const std::string& name = policy.profile.name;
    for (const review::Widening& widening : review::widenings_between(*base->find(name), policy)) {
      remarks.push_back(fmt::format("{} on {}: {}",
                                    widening.is_dangerous ? "DANGEROUS, opened" : "Raised", name,
                                    widening.what));
    }
  }
  return remarks;
}

Result<int> learn(const common::Arguments& arguments) {
  const policy::Sources sources = TRY(chosen_sources(arguments));
  const auto catalog = TRY(compile(sources));
  std::vector<TraceFile> traces;
  for (const std::string& path : arguments.all("TRACE"))
    traces.push_back(TRY(TraceFile::open(path)));
  TRY(leave_root());
  const std::vector<std::string> accepted = arguments.all("--accept");
  Learner learner(sources, traces, {accepted.begin(), accepted.end()});
  TRY(learner.learn());

  if (learner.requests() == 0) return fail("the traces hold no request to learn from");
  std::vector<std::string> remarks = remarks_on(learner);
  for (const std::string& rule : accepted) {
    const auto is_its = [&](const auto& blocking) { return blocking.first.second == rule; };
    if (std::ranges::none_of(learner.blocking_rules(), is_its))
      remarks.push_back("--accept " + rule +
                        " has no effect: no rule of that id refuses a request in the traces.");
  }
  for (std::string& remark : TRY(widenings_of(sources, learner)))
    remarks.push_back(std::move(remark));
  std::string policy = fmt::format("# Learnt from traces. It allows {} of their {} requests.\n",
                                   learner.allowed(), learner.requests());
  for (const std::string& name : arguments.all("--policy"))
    policy += fmt::format("# Apply it after --policy {}\n", printable(name));
  for (const std::string& name : std::set(learner.profiles().begin(), learner.profiles().end())) {
    if (const std::string note = note_on_derived_profiles(name, *catalog); !note.empty())
      policy += "# " + printable(note) + "\n";
  }
  for (const std::string& remark : remarks) policy += "# " + printable(remark) + "\n";
  policy += learner.draft().text();
  if (!arguments.has("--json")) {
    common::print(policy);
    // On a terminal, the remarks have just been shown as the policy's comments.
    for (const std::string& remark : remarks) {
      if (::isatty(STDOUT_FILENO) == 0) fmt::print(stderr, "devgate: {}\n", printable(remark));
    }
    return remarks.empty() ? common::kNoFindings : common::kFindings;
  }
  Json dangerous = Json::array();
  for (const auto& [key, blocking] : learner.blocking_rules()) {
    dangerous.push_back({{"profile", key.first},
                         {"rule", key.second},
                         {"reason", blocking.reason},
                         {"example", blocking.example},
                         {"added", blocking.is_lifted}});
  }
  common::print(json_document("learnt", {{"requests", learner.requests()},
                                         {"allowed", learner.allowed()},
                                         {"dangerous", std::move(dangerous)},
                                         {"remarks", remarks},
                                         {"policy", policy}}));
  return remarks.empty() ? common::kNoFindings : common::kFindings;
}

}  // namespace

common::Command learn_command() {
  return {"learn",
          "Print the narrowest policy that allows the requests in some traces",
          {{"TRACE", "TRACE", "From `run --record` or `policy record`", true, true},
           {"--accept", "RULE", "Override this rule where the traces need it (repeatable)", true},
           policy_option(),
           profiles_option(),
           common::json_option()},
          &learn,
          "Example:\n  devgate policy learn job.trace > job.policy.toml"};
}

}  // namespace devgate::cli
