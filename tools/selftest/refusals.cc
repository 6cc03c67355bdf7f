#include "tools/selftest/refusals.h"

#include <fmt/core.h>

#include "tools/policy/call.h"

namespace devgate::selftest {
namespace {

client::Status send_ioctl(const client::Device& file, const Ioctl& ioctl,
                          std::vector<std::byte> argument) {
  if (ioctl.argument == Argument::kNone) return file.ioctl(ioctl.request).status();
  if (ioctl.argument == Argument::kValue)
    return file.ioctl(ioctl.request, ioctl.fields[0].load(argument)).status();
  return file.ioctl(ioctl.request, argument).status();
}

// This sends the same attempt that was checked against the policy, so the two cannot differ.
client::Status send_attempt(Bench& bench, const review::Attempt& attempt) {
  const Profile& profile = bench.policy().profile;
  const client::Device& file = bench.file(profile.descriptors[attempt.descriptor].name);
  if (attempt.kind == review::Attempt::Kind::kIoctl)
    return send_ioctl(file, profile.ioctls[attempt.ioctl], attempt.argument);
  auto region = file.region(attempt.offsets.start, attempt.offsets.length());
  if (!region.ok()) return std::move(region).status();
  std::vector<std::byte> bytes(attempt.offsets.length());
  return attempt.access.write ? region->write(0, bytes) : region->read(0, bytes);
}

Finding try_call(const RefusedCall& refused, const Lease& lease, Bench& bench) {
  const auto call = parse_call(lease.policy(), refused.words);
  if (!call) return skipped("not sent: " + call.error().message);
  const auto verdict = review::decide_by_tables(lease.policy(), call->attempt);
  if (verdict) return skipped(fmt::format("not sent: the policy allows it, by {}", verdict->id));
  if (!lease.is_policy_in_force()) return skipped("not sent: the policy has changed");

  const std::string_view rule = verdict.error().rule.id;
  const client::Status status = send_attempt(bench, call->attempt);
  if (status.rule() == rule) return fmt::format("refused by {}", rule);
  return failed(
      fmt::format("{} should have refused the request, but it gave: {}", rule, cause_of(status)));
}

}  // namespace

void try_refused_calls(const Suite& suite, const Lease& lease, Bench& bench, Report& report) {
  const std::optional<uint64_t> before =
      suite.ioctls_seen == nullptr ? std::nullopt : suite.ioctls_seen(bench);
  for (const RefusedCall& each : suite.refused_calls)
    report.add("refuse-" + each.name, try_call(each, lease, bench));
  if (!before) return;
  report.add("driver-untouched", suite.ioctls_seen(bench) == before
                                     ? Finding("the model counted no ioctl meanwhile")
                                     : failed("the model's count of ioctls has changed"));
}

}  // namespace devgate::selftest
