#include <fmt/core.h>

#include "drivers/review.h"
#include "policy/base/cast.h"
#include "policy/base/spelling.h"
#include "tools/devgate/log/logs.h"
#include "tools/devgate/policy/commands.h"
#include "tools/devgate/policy/explanation.h"
#include "tools/devgate/policy/load.h"
#include "tools/devgate/policy/traces.h"

namespace devgate::cli {
namespace {

using Decider = std::function<Result<Decision>(const policy::Catalog&, const policy::Policy&)>;

std::vector<std::string> defeated_rules_in(const policy::Policy& changed,
                                           const policy::Policy& base) {
  const std::vector<review::Finding> known = review::findings_in(base);
  std::vector<std::string> messages;
  for (const review::Finding& finding : review::findings_in(changed)) {
    if (finding.kind == &review::kUndoes &&
        std::ranges::count(known, finding.message, &review::Finding::message) == 0)
      messages.push_back(finding.message);
  }
  return messages;
}

// Lifts one refusal after another, until the request passes or no policy can help.
Result<> find_change(const policy::Sources& sources, const Decider& decide, Explanation& about) {
  constexpr int kMostSteps = 32;
  if (about.policy == nullptr) return {};
  const std::string profile = about.policy->profile.name;
  review::Draft draft;
  std::unique_ptr<const policy::Catalog> catalog;
  const policy::Policy* policy = about.policy;
  Decision decision = about.decision;
  for (int step = 0; step < kMostSteps && !decision.allowed; ++step) {
    if (!review::amend(*policy, about.call.attempt, decision.refusal(), draft) ||
        draft.text() == about.change)
      break;
    auto next = compile(with_draft(sources, draft), {&profile, 1});
    if (!next) {
      about.notes.push_back("The change that would allow this request is not a valid policy: " +
                            next.error().message);
      break;
    }
    catalog = std::move(*next);
    policy = catalog->find(profile);
    about.change = draft.text();
    if (std::ranges::count(about.overridden, decision.rule, &Decision::rule) == 0)
      about.overridden.push_back(decision);
    about.defeated_rules = defeated_rules_in(*policy, *about.policy);
    if (!decide) return {};
    decision = TRY(decide(*TRY(compile(with_draft(sources, draft))), *policy));
    about.is_tried = true;
    about.remaining = decision.allowed ? std::nullopt : std::optional(decision);
  }
  return {};
}

Result<Decider> explain_call(const common::Arguments& arguments, const policy::Catalog& catalog,
                             Explanation& about) {
  if (!arguments.has("--device")) return fail("name the call's device with --device");
  about.policy = TRY(policy_for(arguments.one("--device"), catalog));
  about.call = TRY(parse_call(*about.policy, arguments.all("CALL")));
  Decider decide = [&about](const policy::Catalog& each, const policy::Policy& policy) {
    return submit_to_gate(each, policy.profile, about.call.attempt);
  };
  about.decision = TRY(decide(catalog, *about.policy));
  if (about.decision.rule.starts_with("guard.") || about.decision.rule == rules::kNotMapped.id) {
    about.notes.emplace_back(
        "The request was judged as a sandbox's first. To judge a later request, use --trace.");
  }
  return decide;
}

// Gives the record that --record holds, or the last denial in the log that it names.
Result<std::string> find_record(const common::Arguments& arguments) {
  std::string given = arguments.one("--record");
  if (given.starts_with('{')) return given;
  if (given.empty()) given = TRY(audit::default_log_path(arguments.has("--no-daemon")));
  const std::string rule = arguments.one("--rule");
  std::string line;
  TRY(audit::Logs({given}, audit::LogFile::Tail::kFinal).read([&](const audit::Record& record) {
    // A record that stands for a flood of denials has lost its detail, so any other is preferred.
    if (record.is_denial() && (rule.empty() ? !record.quiet : record.rule == rule) &&
        (line.empty() || record.detail != "(various)"))
      line = record.line;
  }));
  if (line.empty())
    return fail(given + ": this log holds no denial" + (rule.empty() ? "" : " by rule " + rule));
  return line;
}

Result<Decider> explain_record(const common::Arguments& arguments, const policy::Catalog& catalog,
                               Explanation& about) {
  const std::string line = TRY(find_record(arguments));
  audit::RecordParser parser;
  const auto record = parser.parse(line);
  if (!record) return fail("--record: the text is not an audit record of version 1");
  about.decision = {!record->is_denial(),        std::string(record->rule),
                    std::string(record->reason), low_int(record->error_number),
                    std::string(record->detail), low_word(record->status)};
  about.call.name = record->request;
  about.is_from_record = true;
  const std::string device =
      arguments.has("--device") ? arguments.one("--device") : std::string(record->device);
  if (device.empty()) return nullptr;
  const auto policy = policy_for(device, catalog);
  if (!policy) return fail(device + ": its kind is not known here; name its profile with --device");
  about.policy = *policy;
  const std::string digest =
      policy::digest_of(policy::canonicalize(catalog, {&about.policy->profile.name, 1}));
  if (!record->policy.empty() && record->policy != digest) {
    about.had_other_policy = true;
    about.notes.push_back(fmt::format(
        "The sandbox's policy digest is {}, and the digest of {} is {}. The sandbox may have had "
        "several kinds of device, or {}.",
        record->policy, arguments.has("--policy") ? "the files named here" : "the default policy",
        digest,
        arguments.has("--policy")
            ? "a policy of the daemon's or of its tenant's besides, or a file has changed since"
            : "policy files, which you can name with --policy"));
  }
  if (!record->is_denial()) return nullptr;
  about.call = call_of_record(*about.policy, about.call.name, about.decision.refusal());
  if (about.call.attempt.kind == review::Attempt::Kind::kOther ||
      !review::is_of_tables(*about.policy, record->rule))
    return nullptr;
  const Decider decide = [&about](const policy::Catalog& /*catalog*/,
                                  const policy::Policy& each) -> Result<Decision> {
    return Decision::of(review::decide_by_tables(each, about.call.attempt));
  };
  return TRY(decide(catalog, *about.policy)).rule == record->rule ? decide : nullptr;
}

Result<Decider> explain_entry(const common::Arguments& arguments, const policy::Catalog& catalog,
                              Explanation& about) {
  const std::string given = arguments.one("--trace");
  const size_t colon = given.rfind(':');
  const auto number =
      colon == std::string::npos ? std::nullopt : parse_quantity(given.substr(colon + 1));
  const auto file =
      std::make_shared<TraceFile>(TRY(TraceFile::open(number ? given.substr(0, colon) : given)));
  TRY(leave_root());
  const auto wanted = std::make_shared<std::optional<uint64_t>>(number);
  const auto look = [file, wanted](const policy::Catalog& each,
                                   Explanation* filled) -> Result<Decision> {
    std::optional<Decision> decision;
    trace::Reader reader = TRY(file->read());
    TRY(replay_trace(reader, each, file->size(), [&](const ReplayedRequest& replayed) {
      if (*wanted ? replayed.number != **wanted : replayed.verdict.decision.has_value())
        return true;
      *wanted = replayed.number;
      decision = Decision::of(replayed.verdict.decision);
      if (filled != nullptr)
        *filled = {replayed.policy(), {std::string(replayed.request()), replayed.attempt()}};
      return false;
    }));
    if (decision) return *decision;
    return fail(reader.frames().name() +
                (*wanted ? ": the trace has no such request"
                         : ": this policy refuses no request in the trace; if the sandbox had the "
                           "daemon's or a tenant's policy too, name that file with --policy"));
  };
  const Decision decision = TRY(look(catalog, &about));
  about.decision = decision;
  return [look](const policy::Catalog& each, const policy::Policy& /*policy*/) {
    return look(each, nullptr);
  };
}

Result<int> explain_one(const common::Arguments& arguments) {
  TRY(common::at_most_one_of(arguments, {"CALL", "--record", "--trace"}));
  TRY(common::at_most_one_of(arguments, {"CALL", "--rule", "--trace"}));
  const policy::Sources sources = TRY(chosen_sources(arguments));
  const auto catalog = TRY(compile(sources));
  auto* read = arguments.has("--trace") ? &explain_entry : &explain_record;
  if (arguments.has("CALL")) read = &explain_call;
  Explanation about;
  const Decider decide = TRY(read(arguments, *catalog, about));
  TRY(find_change(sources, decide, about));
  if (!about.change.empty()) {
    const std::string note = note_on_derived_profiles(about.policy->profile.name, *catalog);
    if (!note.empty()) about.notes.push_back("The change affects other kinds of device. " + note);
  }
  if (arguments.has("--change")) {
    common::print(about.change);
    fmt::print(stderr, "{}", about.dangers());
  } else {
    common::print(arguments.has("--json") ? about.json() : about.text());
  }
  return about.decision.allowed ? common::kNoFindings : common::kFindings;
}

}  // namespace

common::Command explain_command() {
  return {"explain",
          "Say why a request is refused, and what would allow it",
          {{"CALL", "WORD", "An ioctl, read, write or mmap, then its fields as NAME=VALUE", true},
           {"--device", "DEVICE", "A profile, a model, a node or a PCI address"},
           {"--record", "LOG",
            "An audit record, or the last denial in this log (default: as for `log`)"},
           {"--rule", "ID", "The last denial by this rule"},
           {"--trace", "FILE[:N]", "Request N of a trace, or the first that is refused"},
           policy_option(),
           profiles_option(),
           {"--change", "", "Print only the change, as a policy file"},
           common::no_daemon_option(),
           common::json_option()},
          &explain_one,
          "Examples:\n  devgate policy explain --device tpu-v4 GASKET_IOCTL_RESET value=2\n"
          "  devgate policy explain --device tpu-v4 write region=bar2 offset=0x70000 length=8\n"
          "  devgate policy explain --record audit.jsonl"};
}

}  // namespace devgate::cli
