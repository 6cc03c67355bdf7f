#include "proxy/seccomp/placement.h"

#include <sys/mman.h>

#include "proxy/adoption/remote_process.h"
#include "proxy/gate/admitted.h"
#include "proxy/os/cast.h"
#include "proxy/os/files.h"
#include "proxy/os/mapping.h"

namespace devgate {
namespace {

using escort::Op;

// The caller's flags that say where the mapping goes. No other is passed on.
constexpr uint64_t kPlacementFlags = MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_32BIT;

Checked<> lend(Seizure& seizure, int descriptor) {
  return or_refuse(seizure.lend(descriptor), rules::kUnavailable, "starting a helper thread");
}

Checked<> place_pages(Seizure& seizure, uint64_t base, const MappingPlan& plan,
                      uint64_t protection) {
  for (int lent = -1; const Pages& part : plan.pages) {
    if (std::exchange(lent, part.descriptor) != part.descriptor)
      TRY(lend(seizure, part.descriptor));
    TRY(from_driver(seizure.ask(
        Op::kMap, {base + (part.offsets.start - plan.offsets.start), part.offsets.length(),
                   protection, MAP_SHARED | MAP_FIXED, part.file_offset})));
  }
  return {};
}

Checked<uint64_t> place_with_helper(Seizure& seizure, const Notification& mmap,
                                    const MappingPlan& plan, Access access) {
  const uint64_t wanted = mmap.args[0];
  const uint64_t flags = MAP_SHARED | (mmap.args[3] & kPlacementFlags);
  const uint64_t protection = as_register(protection_for(access));
  const uint64_t length = plan.offsets.length();
  if (plan.pages.size() == 1 && plan.pages[0].offsets == plan.offsets) {
    TRY(lend(seizure, plan.pages[0].descriptor));
    return from_driver(
        seizure.ask(Op::kMap, {wanted, length, protection, flags, plan.pages[0].file_offset}));
  }

  // An empty file that can never grow faults everywhere, whatever mprotect says.
  const UniqueFd nothing =
      TRY(or_refuse(make_memfd("devgate-denied", 0), rules::kUnavailable, "memfd"));
  TRY(lend(seizure, nothing.get()));
  const uint64_t base =
      TRY(from_driver(seizure.ask(Op::kMap, {wanted, length, protection, flags})));
  if (auto placed = place_pages(seizure, base, plan, protection); !placed) {
    std::ignore = seizure.ask(Op::kUnmap, {base, length});
    return tl::unexpected(std::move(placed).error());
  }
  return base;
}

Checked<uint64_t> seize_and_place(TrappedCall& call, const MappingPlan& plan, Access access) {
  Seizure seizure(call.escort(), call.task());
  TRY(or_refuse(call.seize(seizure), rules::kUnavailable.with(EPERM), kCannotTrace));
  return place_with_helper(seizure, call.notification(), plan, access);
}

}  // namespace

// The tracer trusts no task that it seizes, so any thread of the process will do. A new thread is
// better than the caller: a debugger may be attached to the caller, and tracing the caller would
// make its ignored signals interrupt other threads.
Checked<uint64_t> place_mapping(TrappedCall& call, adoption::Spaces& spaces,
                                const MappingPlan& plan, Access access) {
  if (!adoption::is_made_from_stub(call, spaces.memory())) {
    return seize_and_place(call, plan, access);
  }
  const auto space =
      TRY(or_refuse(spaces.of(call.task()), rules::kUnavailable, "finding the caller's memory"));
  if (space->memory->borrowed) return seize_and_place(call, plan, access);
  const std::scoped_lock lock(space->mutex);
  adoption::RemoteProcess process(call, spaces, *space);
  TRY(process.enter());
  Checked<uint64_t> placed;
  const auto seized = process.with_seized_thread([&](Seizure& seizure) {
    placed = place_with_helper(seizure, call.notification(), plan, access);
  });
  TRY(or_refuse(seized, rules::kUnavailable, "starting and tracing a thread"));
  return placed;
}

}  // namespace devgate
