#include "proxy/worker/frontend/seccomp/placement.h"

#include <sys/mman.h>

#include "policy/base/cast.h"
#include "proxy/os/files.h"
#include "proxy/os/mapping.h"
#include "proxy/worker/adoption/remote_process.h"
#include "proxy/worker/gate/admitted.h"

namespace devgate::frontend {
namespace {

// The caller's flags that say where the mapping goes. No other is passed on.
constexpr uint64_t kPlacementFlags = MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_32BIT;

Checked<> inject_fd(task::PtraceSession& session, int descriptor) {
  return gate::or_refuse(session.inject_fd(descriptor), rules::kUnavailable,
                         "starting a helper thread");
}

Checked<> place_pages(task::PtraceSession& session, uint64_t base, const gate::MappingPlan& plan,
                      uint64_t protection) {
  for (int injected = -1; const drivers::Pages& part : plan.pages) {
    if (std::exchange(injected, part.descriptor) != part.descriptor)
      TRY(inject_fd(session, part.descriptor));
    TRY(gate::from_driver(session.ask(
        tracer::Op::kMap, {base + (part.offsets.start - plan.offsets.start), part.offsets.length(),
                           protection, MAP_SHARED | MAP_FIXED, part.file_offset})));
  }
  return {};
}

Checked<uint64_t> place_with_helper(task::PtraceSession& session, const os::Notification& mmap,
                                    const gate::MappingPlan& plan, Access access) {
  const uint64_t wanted = mmap.args[0];
  const uint64_t flags = MAP_SHARED | (mmap.args[3] & kPlacementFlags);
  const uint64_t protection = as_register(os::protection_for(access));
  const uint64_t length = plan.offsets.length();
  if (plan.pages.size() == 1 && plan.pages[0].offsets == plan.offsets) {
    TRY(inject_fd(session, plan.pages[0].descriptor));
    return gate::from_driver(session.ask(
        tracer::Op::kMap, {wanted, length, protection, flags, plan.pages[0].file_offset}));
  }

  // An empty file that can never grow faults everywhere, whatever mprotect says.
  const os::UniqueFd nothing =
      TRY(gate::or_refuse(os::make_memfd("devgate-denied", 0), rules::kUnavailable, "memfd"));
  TRY(inject_fd(session, nothing.get()));
  const uint64_t base =
      TRY(gate::from_driver(session.ask(tracer::Op::kMap, {wanted, length, protection, flags})));
  if (auto placed = place_pages(session, base, plan, protection); !placed) {
    std::ignore = session.ask(tracer::Op::kUnmap, {base, length});
    return tl::unexpected(std::move(placed).error());
  }
  return base;
}

Checked<uint64_t> seize_and_place(task::TrappedCall& call, const gate::MappingPlan& plan,
                                  Access access) {
  task::PtraceSession session(call.tracer(), call.task());
  TRY(gate::or_refuse(call.seize(session), rules::kUnavailable.with(EPERM), task::kCannotTrace));
  return place_with_helper(session, call.notification(), plan, access);
}

}  // namespace

// The tracer trusts no task that it seizes, so any thread of the process will do. A new thread is
// better than the caller: a debugger may be attached to the caller, and tracing the caller would
// make its ignored signals interrupt other threads.
Checked<uint64_t> place_mapping(task::TrappedCall& call, adoption::Spaces& spaces,
                                const gate::MappingPlan& plan, Access access) {
  if (!adoption::is_made_from_stub(call, spaces.memory())) {
    return seize_and_place(call, plan, access);
  }
  const auto space = TRY(
      gate::or_refuse(spaces.of(call.task()), rules::kUnavailable, "finding the caller's memory"));
  if (space->memory->borrowed) return seize_and_place(call, plan, access);
  const std::scoped_lock lock(space->mutex);
  adoption::RemoteProcess process(call, spaces, *space);
  TRY(process.enter());
  Checked<uint64_t> placed;
  const auto seized = process.with_seized_thread([&](task::PtraceSession& session) {
    placed = place_with_helper(session, call.notification(), plan, access);
  });
  TRY(gate::or_refuse(seized, rules::kUnavailable, "starting and tracing a thread"));
  return placed;
}

}  // namespace devgate::frontend
