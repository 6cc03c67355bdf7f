// Each step replays the traces through the gate, so no trace is held in memory.
#include "tools/devgate/policy/learner.h"

#include <fmt/core.h>

#include <bit>

#include "drivers/review.h"
#include "tools/devgate/policy/call.h"
#include "tools/devgate/policy/load.h"
#include "tools/devgate/policy/needs.h"

namespace devgate::cli {
namespace {

using namespace review;

constexpr int kMostRounds = 64;
constexpr size_t kMostRefusalsInARound = 256;

struct Refused {
  std::string profile;
  Attempt attempt;
  Decision decision;
};

// Rounds up to a power of two, so that a slightly different run still passes. The result stays
// within `ceiling` if that is enough.
uint64_t with_room(uint64_t needed, uint64_t ceiling) {
  constexpr uint64_t kHighestPower = uint64_t{1} << 63;
  const uint64_t rounded = std::bit_ceil(std::min(needed, kHighestPower));
  return needed <= ceiling ? std::min(rounded, ceiling) : rounded;
}

}  // namespace

Result<std::unique_ptr<const policy::Catalog>> Learner::compile_with(const Draft& draft) const {
  return compile(with_draft(sources_, draft), profiles_);
}

Result<> Learner::visit_all(const policy::Catalog& catalog, const VisitRequest& visit) const {
  for (const TraceFile& trace : traces_) {
    trace::Reader reader = TRY(trace.read());
    TRY(replay_trace(reader, catalog, trace.size(), visit));
  }
  return {};
}

Result<uint64_t> Learner::count_allowed(const Draft& draft) const {
  uint64_t allowed = 0;
  TRY(visit_all(*TRY(compile_with(draft)), [&](const ReplayedRequest& replayed) {
    allowed += replayed.verdict.decision ? 1 : 0;
    return true;
  }));
  return allowed;
}

Result<> Learner::read_profiles() {
  for (const TraceFile& trace : traces_) {
    trace::Reader reader = TRY(trace.read());
    const std::vector<std::string> granted = ipc::profiles_of(reader.header().sandbox.devices);
    for (const std::string& profile : granted) {
      profiles_.push_back(profile);
      if (std::ranges::count(granted, profile) > 1) granted_together_.insert(profile);
    }
    while (const trace::Entry* entry = TRY(reader.next()))
      requests_ += entry->kind == trace::Entry::Kind::kRequest ? 1 : 0;
    warn_if_partial(reader);
    is_partial_ |= !reader.header().whole || reader.is_cut_short();
  }
  return {};
}

// Runs one round of lifting refusals. Gives whether the draft has changed.
Result<bool> Learner::widen() {
  auto catalog = TRY(compile_with(draft_));
  std::map<std::string, Refused> refusals;  // by what tells them apart
  TRY(visit_all(*catalog, [&](const ReplayedRequest& replayed) {
    if (!replayed.is_refused_by_policy() || replayed.policy() == nullptr) return true;
    const Refusal& refusal = replayed.verdict.decision.error();
    if (shortfall_of(*replayed.policy(), refusal)) return true;
    const std::string& profile = replayed.policy()->profile.name;
    const std::string rule(refusal.rule.id);
    const std::string example = fmt::format("{} {}", replayed.request(), refusal.detail);
    blocking_rules_.try_emplace({profile, rule},
                                BlockingRule{std::string(refusal.rule.reason), example});
    if (accepted_.contains(rule) && refusals.size() < kMostRefusalsInARound)
      refusals.try_emplace(
          profile + rule + example,
          Refused{profile, replayed.attempt(), Decision::of(replayed.verdict.decision)});
    return true;
  }));
  const std::string before = draft_.text();
  for (const auto& [key, refused] : refusals) {
    const policy::Policy& policy = *catalog->find(refused.profile);
    // An earlier change may have lifted this refusal too.
    if (refused.attempt.kind != Attempt::Kind::kOther &&
        is_of_tables(policy, refused.decision.rule) &&
        Decision::of(decide_by_tables(policy, refused.attempt)).rule != refused.decision.rule) {
      continue;
    }
    Draft changed = draft_;
    if (!amend(policy, refused.attempt, refused.decision.refusal(), changed)) continue;
    auto next = compile_with(changed);
    if (!next) continue;
    catalog = std::move(*next);
    draft_ = std::move(changed);
    blocking_rules_.at({refused.profile, refused.decision.rule}).is_lifted = true;
  }
  return draft_.text() != before;
}

// For several devices, a total could be above what the base gives to one, and so not narrow it.
policy::Limit Learner::fitted(const QuotaShortfall& shortfall, const policy::Policy& base,
                              const ipc::SandboxRecord& sandbox) const {
  const std::string& profile = base.profile.name;
  const policy::Limit ceiling = base.quota.limit(shortfall.key);
  policy::Limit limit{shortfall.needed};
  if (ceiling.per_device && granted_together_.contains(profile)) {
    limit = shortfall.shared_among(static_cast<uint64_t>(
        std::ranges::count(sandbox.devices, profile, &drivers::Device::profile)));
  }
  limit.amount = with_room(limit.amount, ceiling.amount);
  return limit;
}

// Each quota starts at zero, and is raised whenever it refuses a request.
Result<> Learner::fit_quotas() {
  const auto ceilings = TRY(compile_with({}));
  for (const policy::Policy& policy : ceilings->policies()) {
    for (const std::string_view key : policy::quota_keys(policy.profile))
      draft_.set_quota(policy, key, {});
  }
  for (const TraceFile& trace : traces_) {
    const auto first = TRY(compile_with(draft_));
    std::unique_ptr<const policy::Catalog> raised;
    trace::Reader reader = TRY(trace.read());
    TRY(replay_trace(reader, *first, trace.size(), [&](ReplayedRequest& replayed) -> Result<bool> {
      while (!replayed.verdict.decision && replayed.policy() != nullptr) {
        const std::string& profile = replayed.policy()->profile.name;
        const policy::Policy& policy = *(raised ? raised : first)->find(profile);
        const auto shortfall = shortfall_of(policy, replayed.verdict.decision.error());
        if (!shortfall) break;
        const policy::Limit limit =
            fitted(*shortfall, *ceilings->find(profile), reader.header().sandbox);
        // If the quota has room already, it is the device that has run out.
        if (!limit.can_exceed(policy.quota.limit(shortfall->key))) break;
        Draft changed = draft_;
        changed.set_quota(policy, shortfall->key, limit);
        auto next = compile_with(changed);
        if (!next) break;  // no policy can give so much
        draft_ = std::move(changed);
        raised = std::move(*next);
        TRY(replayed.replayer.gate().revise(*raised, ""));
        replayed.verdict = TRY(replayed.replayer.replay(replayed.entry));
      }
      return true;
    }));
  }
  return {};
}

Result<> Learner::narrow() {
  const auto catalog = TRY(compile_with(draft_));
  std::map<const policy::Policy*, Needs> needs;
  for (const policy::Policy& policy : catalog->policies()) needs.emplace(&policy, policy);
  TRY(visit_all(*catalog, [&](const ReplayedRequest& replayed) {
    const Checked<Rule>& decision = replayed.verdict.decision;
    allowed_ += decision ? 1 : 0;
    if (replayed.policy() == nullptr) return true;
    Needs& need = needs.at(replayed.policy());
    const Attempt attempt = replayed.attempt();
    if (decision) {
      need.add(attempt);
    } else if (replayed.entry.refused || replayed.is_refused_by_policy()) {
      need.add_refused(attempt, decision.error().rule.error);
    } else {
      // The request passed when it was recorded, and fails now only because the trace has a gap.
      has_gaps_ = true;
      if (attempt.kind != Attempt::Kind::kOther && decide_by_tables(*replayed.policy(), attempt))
        need.add(attempt);
    }
    return true;
  }));
  for (const auto& [policy, need] : needs) need.narrow(draft_);
  return {};
}

Result<> Learner::drop_guard_permissions() {
  const auto catalog = TRY(compile_with(draft_));
  for (const policy::Policy& policy : catalog->policies()) {
    for (const std::string_view id : guard_permissions(policy)) {
      Draft without = draft_;
      without.remove(policy, id);
      if (TRY(count_allowed(without)) == allowed_) draft_ = std::move(without);
    }
  }
  return {};
}

Result<> Learner::learn() {
  TRY(read_profiles());
  // A request that a quota stops may meet a rule next, and one that a rule stopped may need more.
  for (int round = 0; round < kMostRounds; ++round) {
    TRY(fit_quotas());
    if (!TRY(widen())) break;
  }
  TRY(narrow());
  if (has_gaps_ || is_partial_) {
    const auto base = TRY(compile_with({}));
    for (const policy::Policy& policy : base->policies()) draft_.keep_quotas_of(policy);
  } else {
    TRY(drop_guard_permissions());
  }
  if (TRY(count_allowed(draft_)) == allowed_) return {};
  return fail("the narrowed policy refuses a request that it should allow");
}

}  // namespace devgate::cli
