// Replays a trace while it is being made. The worker only sends the trace, and gets no verdict.
#include <fmt/core.h>

#include "policy/base/text.h"
#include "tools/devgate/policy/commands.h"
#include "tools/devgate/policy/comparison.h"
#include "tools/devgate/policy/find_sandbox.h"
#include "tools/devgate/policy/load.h"

namespace devgate::cli {
namespace {

void announce(const ReplayedRequest& replayed) {
  const Checked<Rule>& decision = replayed.verdict.decision;
  const std::string line =
      decision ? fmt::format("would allow {} {}, which {} refused", replayed.request(),
                             replayed.entry.detail, replayed.entry.rule)
               : fmt::format("would refuse {} {}, by rule {}", replayed.request(),
                             decision.error().detail, decision.error().rule.id);
  fmt::print(stderr, "devgate: {}\n", printable(line));
}

// This owns the texts, since AuditLog points at them until a flush, and the gate may go first.
class ShadowLog {
 public:
  ShadowLog(os::UniqueFd file, const std::string& sandbox, std::string digest)
      : digest_(std::move(digest)), log_(std::move(file), sandbox, counters_) {
    log_.mark_as_shadow();
  }

  void add(const ReplayedRequest& replayed) {
    const gate::Subject subject{*texts_.emplace(replayed.device()).first,
                                *texts_.emplace(replayed.request()).first, digest_};
    const Checked<Rule>& decision = replayed.verdict.decision;
    Rule rule = decision ? *decision : decision.error().rule;
    rule.id = *texts_.emplace(rule.id).first;
    rule.reason = *texts_.emplace(rule.reason).first;
    if (decision) {
      log_.allowed(subject, rule, nullptr);
    } else {
      log_.denied(subject, {rule, decision.error().detail});
    }
  }

 private:
  std::set<std::string> texts_;
  std::string digest_;
  ipc::Counters counters_;
  gate::AuditLog log_;
};

Result<int> shadow(const common::Arguments& arguments) {
  const auto catalog = TRY(compile(TRY(chosen_sources(arguments))));
  const std::string path = arguments.has("--audit") ? arguments.one("--audit") : "/dev/null";
  os::UniqueFd file = TRY(explain(
      os::open_file(path, O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NOCTTY, 0600), path));
  std::ignore = os::end_torn_line(file.get());  // the disk may be full
  const os::UniqueFd stream = TRY(attach_to(arguments));
  const os::UniqueFd stop = TRY(catch_stop());
  TRY(leave_root());
  trace::Reader reader =
      TRY(trace::Reader::open({stream.get(), arguments.one("SANDBOX"), stop.get()}));
  const ipc::SandboxRecord& sandbox = reader.header().sandbox;
  ShadowLog log(
      std::move(file), sandbox.id,
      policy::digest_of(policy::canonicalize(*catalog, ipc::profiles_of(sandbox.devices))));
  fmt::print(stderr, "devgate: comparing until the sandbox ends; Ctrl-C stops it\n");
  Comparison comparison;
  TRY(replay_trace(reader, *catalog, 0, [&](const ReplayedRequest& replayed) {
    const Difference difference = difference_of(replayed);
    const bool is_first = comparison.add(replayed, difference, "");
    if (difference == Difference::kNewlyRefused || difference == Difference::kNewlyAllowed) {
      log.add(replayed);
      if (is_first) announce(replayed);
    }
    return true;
  }));
  warn_if_partial(reader);
  common::print(arguments.has("--json") ? comparison.json() : comparison.text());
  if (reader.is_cut_short()) return fail("later requests were not compared");
  return comparison.differs() ? common::kFindings : common::kNoFindings;
}

}  // namespace

common::Command shadow_command() {
  return {
      "shadow",
      "Run a policy beside the enforced one, and log what would differ (root only)",
      {sandbox_operand(),
       policy_option(),
       profiles_option(),
       {"--audit", "FILE", "Append the verdicts that would differ to this log"},
       wait_option(),
       common::no_daemon_option(),
       common::json_option()},
      &shadow,
      "Example:\n  devgate policy shadow 4f2a9c --policy strict.policy.toml --audit strict.jsonl"};
}

}  // namespace devgate::cli
