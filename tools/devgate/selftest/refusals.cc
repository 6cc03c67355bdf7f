#include "tools/devgate/selftest/refusals.h"

#include <fmt/core.h>

#include "tools/devgate/policy/call.h"

namespace devgate::selftest {
namespace {

client::Status send_ioctl(const client::Device& file, const policy::Ioctl& ioctl,
                          std::vector<std::byte> argument) {
  if (ioctl.argument == policy::Argument::kNone) return file.ioctl(ioctl.request).status();
  if (ioctl.argument == policy::Argument::kValue)
    return file.ioctl(ioctl.request, ioctl.fields[0].load(argument)).status();
  return file.ioctl(ioctl.request, argument).status();
}

// This sends the same attempt that was checked against the policy, so the two cannot differ.
client::Status send_attempt(Fixture& fixture, const review::Attempt& attempt) {
  const policy::Profile& profile = fixture.policy().profile;
  const client::Device& file = fixture.file(profile.descriptors[attempt.descriptor].name);
  if (attempt.kind == review::Attempt::Kind::kIoctl)
    return send_ioctl(file, profile.ioctls[attempt.ioctl], attempt.argument);
  auto region = file.region(attempt.offsets.start, attempt.offsets.length());
  if (!region.ok()) return std::move(region).status();
  std::vector<std::byte> bytes(attempt.offsets.length());
  return attempt.access.write ? region->write(0, bytes) : region->read(0, bytes);
}

CaseResult try_call(const RefusedCall& refused, const Lease& lease, Fixture& fixture) {
  const auto call = cli::parse_call(lease.policy(), refused.words);
  if (!call) return skipped("not sent: " + call.error().message);
  const auto verdict = review::decide_by_tables(lease.policy(), call->attempt);
  if (verdict) return skipped(fmt::format("not sent: the policy allows it, by {}", verdict->id));
  if (!lease.is_policy_in_force()) return skipped("not sent: the policy has changed");

  const std::string_view rule = verdict.error().rule.id;
  const client::Status status = send_attempt(fixture, call->attempt);
  if (status.rule() == rule) return fmt::format("refused by {}", rule);
  return failed(
      fmt::format("{} should have refused the request, but it gave: {}", rule, cause_of(status)));
}

}  // namespace

void try_refused_calls(const Suite& suite, const Lease& lease, Fixture& fixture, Report& report) {
  const std::optional<uint64_t> before =
      suite.ioctls_seen == nullptr ? std::nullopt : suite.ioctls_seen(fixture);
  for (const RefusedCall& each : suite.refused_calls)
    report.add("refuse-" + each.name, try_call(each, lease, fixture));
  if (!before) return;
  report.add("driver-untouched", suite.ioctls_seen(fixture) == before
                                     ? CaseResult("the model counted no ioctl meanwhile")
                                     : failed("the model's count of ioctls has changed"));
}

}  // namespace devgate::selftest
