#include "drivers/amd/common/share.h"

#include <fmt/core.h>

#include <algorithm>

#include "drivers/amd/common/agent.h"
#include "drivers/amd/common/share_rules.h"

namespace devgate::drivers::amd {
namespace {

Result<> check_selected(const Selection& selection, const Agent& agent) {
  if (std::ranges::count(selection.names, agent.name) > 0 ||
      std::ranges::count(selection.gfxips, agent.gfxip) > 0) {
    return {};
  }
  return fail(fmt::format("rule '{}' does not select a {}: {}", selection.rule.id, agent.name,
                          selection.rule.reason));
}

// The driver distributes a mask's bits over the GPU's dies in turn, and a die with no bits would
// never finish its part of a kernel. Where a compute unit has two SIMDs, units work only in pairs.
Result<Extent> compute_units_of(const ComputeUnitSplit& division, uint32_t seats, const Device& gpu,
                                const Agent& agent) {
  const uint64_t dies =
      std::clamp<uint64_t>(value_or(gpu.properties, "num_xcc", 1), 1, kMaxMaskBits);
  const uint64_t step = dies * (agent.simds_per_cu == 2 ? 2 : 1);
  if (division.first % step != 0 || division.count % step != 0) {
    return fail(fmt::format("rule '{}': on a {}, 'first' and 'count' must be multiples of {}",
                            division.rule.id, agent.name, step));
  }
  // This cannot wrap: `seats` fits in 32 bits, and the other two values in 11.
  const uint64_t needed = division.first + (seats * division.count);
  if (needed > agent.cu_num) {
    return fail(fmt::format("rule '{}' needs {} compute units with lease.seats = {}, and it has {}",
                            division.rule.id, needed, seats, agent.cu_num));
  }
  if (gpu.seat >= seats) return fail(fmt::format("its policy has no seat {}", gpu.seat));
  const uint64_t start = division.first + (gpu.seat * division.count);
  return Extent{start, start + division.count};
}

}  // namespace

Result<> check_rules(const policy::Policy& policy) {
  if (!policy.profile.executor)
    return fail(policy.profile.name + ": its guard needs executor = true");
  TRY(read_share_rules(policy));
  return {};
}

Result<Share> share_of(const policy::Policy& policy, const Device& gpu) {
  const ShareRules rules = TRY(read_share_rules(policy));
  const Agent agent = TRY(agent_of(gpu.properties));
  for (const Selection& selection : rules.selections) TRY(check_selected(selection, agent));

  Share share{.vram_bytes = std::min(policy.quota.amount("vram_bytes"), agent.vram_bytes),
              .gtt_bytes = policy.quota.amount("gtt_bytes"),
              .queues = policy.quota.amount("queues"),
              .max_priority = static_cast<uint32_t>(rules.max_priority),
              .same_address = rules.same_address};
  if (rules.division) {
    const Extent units = TRY(compute_units_of(*rules.division, policy.lease.seats, gpu, agent));
    if (units.length() < agent.cu_num) share.compute_units = units;
  }
  return share;
}

}  // namespace devgate::drivers::amd
