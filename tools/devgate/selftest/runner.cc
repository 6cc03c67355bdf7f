#include "tools/devgate/selftest/runner.h"

#include <fmt/core.h>

#include "drivers/selftest/suite.h"
#include "tools/devgate/selftest/hand_over.h"
#include "tools/devgate/selftest/lease.h"
#include "tools/devgate/selftest/refusals.h"

namespace devgate::selftest {
namespace {

struct Plan {
  Suite suite;
  std::optional<Place> place;
  Marker marker = random_marker();

  FoundMemory memory(Fixture& fixture) const {
    return place ? memory_at(fixture, *place) : suite.memory(fixture);
  }
};

Result<Plan> plan_for(const policy::Policy& policy, const std::optional<Place>& place) {
  Plan plan{TRY(suite_for(policy.profile)), place};
  if (!place) return plan;
  if (!plan.suite.has_plain_regions) {
    return fail(
        fmt::format("--marker: {} has no fixed offsets; leave --marker out", policy.profile.name));
  }
  TRY(check_place(policy, *place));
  return plan;
}

Result<Fixture> connect_to(const Lease& lease) {
  auto platform = client::Platform::connect(client::Transport::kRing, lease.gate_socket().c_str());
  if (!platform.ok()) return fail("connecting to the worker: " + platform.status().message());
  return Fixture(*std::move(platform), lease.device(), lease.policy());
}

CaseResult open_device(const Plan& plan, Fixture& fixture) {
  TRY(plan.suite.open(fixture));
  return "opened through the gate";
}

CaseResult mark(const Plan& plan, Fixture& fixture) {
  return leave_marker(*TRY(plan.memory(fixture)), plan.marker);
}

// Gives whether the marker is in place.
Result<bool> run_cases(const Plan& plan, const Lease& lease, Report& report) {
  Fixture fixture = TRY(connect_to(lease));
  const CaseResult opened = open_device(plan, fixture);
  if (!opened && opened.error().verdict == Verdict::kSkipped) return fail(opened.error().remark);
  report.add("open", opened);
  if (!opened) return false;
  for (const Case& each : plan.suite.cases) report.add(each.name, each.run(fixture));
  try_refused_calls(plan.suite, lease, fixture, report);
  // Last, so that nothing but the end of the lease can be what removes it.
  const CaseResult marked = mark(plan, fixture);
  report.add("marker-written", marked);
  return marked.has_value();
}

CaseResult look_for_marker(const Plan& plan, Fixture& fixture) {
  TRY(plan.suite.open(fixture));
  return check_marker_is_gone(*TRY(plan.memory(fixture)), plan.marker);
}

Result<> check_next_lease(const Plan& plan, const Lease& lease, Report& report) {
  Fixture fixture = TRY(connect_to(lease));
  report.add("marker-gone", look_for_marker(plan, fixture));
  return {};
}

}  // namespace

Result<Report> test_device(common::Admin& admin, broker::SandboxRequest request,
                           const std::optional<Place>& place) {
  const std::unique_ptr<Lease> first = TRY(Lease::take(admin, request));
  const Plan plan = TRY(plan_for(first->policy(), place));
  Report report(first->device(), first->policy_digest());
  const bool marked = TRY(run_cases(plan, *first, report));
  const CaseResult handed_over = hand_over(admin, *first);
  report.add("hand-over", handed_over);
  if (!marked || (!handed_over && handed_over.error().verdict == Verdict::kFailed)) {
    report.add("marker-gone", skipped(marked ? "the hand-over failed" : "no marker was written"));
    return report;
  }

  // A kind could give another device this time.
  const std::string name = first->device().lease_name;
  if (!name.empty()) request.devices = {name};
  const std::unique_ptr<Lease> second = TRY(Lease::take(admin, request));
  if (second->device().lease_name != name) return fail(name + ": it is now another device");
  TRY(check_next_lease(plan, *second, report));
  report.add("second-hand-over", hand_over(admin, *second));
  return report;
}

}  // namespace devgate::selftest
