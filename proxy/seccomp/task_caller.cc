#include "proxy/seccomp/task_caller.h"

#include <fmt/core.h>

#include "proxy/gate/interruptible.h"
#include "proxy/os/cast.h"
#include "proxy/seccomp/notice.h"
#include "proxy/seccomp/placement.h"
#include "proxy/seccomp/sharing.h"

namespace devgate {
namespace {

using escort::Op;

Checked<> whole(SysResult<size_t> moved, uint64_t address, size_t length) {
  if (moved && *moved == length) return {};
  return refuse(rules::kBadAddress, fmt::format("address={:#x} length={:#x}", address, length));
}

}  // namespace

Checked<> TaskCaller::confirm_caller() const {
  if (!call_.still_waiting()) return refuse(rules::kBadAddress, "the caller has gone");
  return {};
}

Checked<pid_t> TaskCaller::process() {
  return or_refuse(tasks_.memory.process_of(call_.task()), rules::kUnavailable,
                   "finding the caller's process");
}

Checked<Presence> TaskCaller::presence() {
  const auto space = TRY(or_refuse(tasks_.memory.open(call_.task()), rules::kUnavailable,
                                   "finding the caller's memory"));
  Presence client{space->process, nullptr, [space] { return space->has_gone(); }};
  TRY(confirm_caller());
  return client;
}

pid_t TaskCaller::inner_pid() {
  const auto found = tasks_.escort.look_up(Op::kInnerPid, call_.task());
  return found ? low_int(found->values[0]) : 0;
}

Checked<> TaskCaller::read(uint64_t address, std::span<std::byte> to) {
  TRY(whole(tasks_.memory.read(call_.task(), address, to), address, to.size()));
  return confirm_caller();
}

Checked<> TaskCaller::write(uint64_t address, std::span<const std::byte> from) {
  TRY(confirm_caller());
  return whole(tasks_.memory.write(call_.task(), address, from), address, from.size());
}

Checked<DmaMemory> TaskCaller::share(Extent range, Access access) {
  return share_memory(call_, tasks_.spaces, range, access);
}

Checked<UniqueFd> TaskCaller::borrow(int number, DescriptorIn::Type type) {
  const bool eventfd = type == DescriptorIn::Type::kEventfd;
  auto fetched = tasks_.escort.look_up(eventfd ? Op::kFetchEventfd : Op::kFetchFile, call_.task(),
                                       {as_register(number)});
  if (!fetched) {
    return refuse(
        rules::kBadDescriptor.with(fetched.error().value),
        fmt::format("fd={} is not an open {}", number, eventfd ? "eventfd" : "regular file"));
  }
  TRY(confirm_caller());
  return std::move(fetched->descriptor);
}

Checked<FileRef> TaskCaller::find_file(int number) {
  auto file = tasks_.stand_ins.find(call_.task(), number);
  if (file && *file) return std::move(*file);
  return refuse(rules::kBadDescriptor.with(file ? EINVAL : EBADF),
                fmt::format("fd={} is not an open device", number));
}

SysResult<int64_t> TaskCaller::receive(FileRef file) {
  received_ = std::move(file);
  return 0;
}

Checked<int64_t> TaskCaller::receive(const MapRequest& request, MappingPlan plan) {
  const Checked<uint64_t> placed = place_mapping(call_, tasks_.spaces, plan, request.access);
  // The gate has allowed the request, so the gate will not report this failure.
  if (!placed && placed.error().rule.id == rules::kUnavailable.id &&
      !tasks_.told_of_failed_mapping.exchange(true)) {
    give_notice(tasks_.escort, {.request = "mmap"}, placed.error(), *this);
  }
  return as_signed(TRY(placed));
}

SysResult<int64_t> TaskCaller::install(FileRef file) {
  int number = -1;
  TRY(tasks_.stand_ins.hand_over(std::move(file), [&](int descriptor) -> SysResult<> {
    number = TRY(call_.add_descriptor(descriptor));
    return {};
  }));
  return number;
}

// No system call asks for an allocation: a task has its own memory and eventfds.
SysResult<int64_t> TaskCaller::receive(uint64_t /*bytes*/, Allowance /*allowance*/) {
  return fail(ENOSYS);
}

SysResult<int64_t> TaskCaller::wait_for(const std::function<SysResult<int64_t>()>& call) {
  return run_interruptibly(call, [this] {
    const auto pending = tasks_.escort.look_up(Op::kHasPendingSignal, call_.task());
    signalled_ = pending && pending->values[0] != 0;
    return signalled_ || !call_.still_waiting();
  });
}

}  // namespace devgate
