#include "tools/selftest/runner.h"

#include <fmt/core.h>

#include "drivers/selftest/suite.h"
#include "tools/selftest/hand_over.h"
#include "tools/selftest/lease.h"
#include "tools/selftest/refusals.h"

namespace devgate::selftest {
namespace {

struct Plan {
  Suite suite;
  std::optional<Place> place;
  Marker marker = random_marker();

  FoundMemory memory(Bench& bench) const {
    return place ? memory_at(bench, *place) : suite.memory(bench);
  }
};

Result<Plan> plan_for(const Policy& policy, const std::optional<Place>& place) {
  Plan plan{TRY(suite_for(policy.profile)), place};
  if (!place) return plan;
  if (!plan.suite.has_plain_regions) {
    return fail(
        fmt::format("--marker: {} has no fixed offsets; leave --marker out", policy.profile.name));
  }
  TRY(check_place(policy, *place));
  return plan;
}

Result<Bench> connect_to(const Lease& lease) {
  auto platform = client::Platform::connect(client::Transport::kRing, lease.gate_socket().c_str());
  if (!platform.ok()) return fail("connecting to the worker: " + platform.status().message());
  return Bench(*std::move(platform), lease.device(), lease.policy());
}

Finding open_device(const Plan& plan, Bench& bench) {
  TRY(plan.suite.open(bench));
  return "opened through the gate";
}

Finding mark(const Plan& plan, Bench& bench) {
  return leave_marker(*TRY(plan.memory(bench)), plan.marker);
}

// Gives whether the marker is in place.
Result<bool> run_cases(const Plan& plan, const Lease& lease, Report& report) {
  Bench bench = TRY(connect_to(lease));
  const Finding opened = open_device(plan, bench);
  if (!opened && opened.error().grade == Grade::kSkipped) return fail(opened.error().remark);
  report.add("open", opened);
  if (!opened) return false;
  for (const Case& each : plan.suite.cases) report.add(each.name, each.run(bench));
  try_refused_calls(plan.suite, lease, bench, report);
  // Last, so that nothing but the end of the lease can be what removes it.
  const Finding marked = mark(plan, bench);
  report.add("marker-written", marked);
  return marked.has_value();
}

Finding look_for_marker(const Plan& plan, Bench& bench) {
  TRY(plan.suite.open(bench));
  return check_marker_is_gone(*TRY(plan.memory(bench)), plan.marker);
}

Result<> check_next_lease(const Plan& plan, const Lease& lease, Report& report) {
  Bench bench = TRY(connect_to(lease));
  report.add("marker-gone", look_for_marker(plan, bench));
  return {};
}

}  // namespace

Result<Report> test_device(Admin& admin, SandboxRequest request,
                           const std::optional<Place>& place) {
  const std::unique_ptr<Lease> first = TRY(Lease::take(admin, request));
  const Plan plan = TRY(plan_for(first->policy(), place));
  Report report(first->device(), first->policy_digest());
  const bool marked = TRY(run_cases(plan, *first, report));
  const Finding handed_over = hand_over(admin, *first);
  report.add("hand-over", handed_over);
  if (!marked || (!handed_over && handed_over.error().grade == Grade::kFailed)) {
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
