#include "proxy/worker/frontend/seccomp/task_caller.h"

#include <fmt/core.h>

#include "policy/base/cast.h"
#include "proxy/worker/frontend/seccomp/placement.h"
#include "proxy/worker/frontend/seccomp/print_denial.h"
#include "proxy/worker/frontend/seccomp/sharing.h"
#include "proxy/worker/gate/interruptible.h"

namespace devgate::frontend {
namespace {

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
  return gate::or_refuse(tasks_.memory.process_of(call_.task()), rules::kUnavailable,
                         "finding the caller's process");
}

Checked<gate::ClientLiveness> TaskCaller::liveness() {
  const auto space = TRY(gate::or_refuse(tasks_.memory.open(call_.task()), rules::kUnavailable,
                                         "finding the caller's memory"));
  gate::ClientLiveness client{space->process, nullptr, [space] { return space->has_gone(); }};
  TRY(confirm_caller());
  return client;
}

SysResult<gate::ClientLiveness> TaskCaller::lock_holder(const gate::OpenFile& file, int number) {
  const auto space = TRY(tasks_.memory.current(call_.task()));
  if (!call_.still_waiting()) return fail(ESRCH);
  const auto has_ended = [&tasks = tasks_, space, id = file.id(), number] {
    const auto is_open = [&] { return tasks.proxy_fds.is_open_as(id, space->process, number); };
    if (is_open()) return false;
    if (!space->has_gone()) {
      // A main thread that has exited before the others shows neither descriptors nor memory.
      const auto main_thread = tasks.memory.open(space->process);
      if (!main_thread || (*main_thread)->has_gone()) return false;
    }
    return !is_open();  // another thread's exec may have made it the main one meanwhile
  };
  return gate::ClientLiveness{space->process, nullptr, has_ended};
}

SysResult<bool> TaskCaller::is_nonblocking(int number) {
  const auto found =
      TRY(tasks_.tracer.look_up(tracer::Op::kIsNonblocking, call_.task(), {as_register(number)}));
  if (!call_.still_waiting()) return fail(ESRCH);
  return found.values[0] != 0;
}

pid_t TaskCaller::inner_pid_of(pid_t task) {
  const auto found = tasks_.tracer.look_up(tracer::Op::kInnerPid, task);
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

Checked<drivers::DmaMemory> TaskCaller::share(Extent range, Access access) {
  return share_memory(call_, tasks_.spaces, range, access);
}

Checked<os::UniqueFd> TaskCaller::dup_fd(int number, policy::DescriptorIn::Type type) {
  const bool eventfd = type == policy::DescriptorIn::Type::kEventfd;
  auto fetched = tasks_.tracer.look_up(eventfd ? tracer::Op::kFetchEventfd : tracer::Op::kFetchFile,
                                       call_.task(), {as_register(number)});
  if (!fetched) {
    return refuse(
        rules::kBadDescriptor.with(fetched.error().value),
        fmt::format("fd={} is not an open {}", number, eventfd ? "eventfd" : "regular file"));
  }
  TRY(confirm_caller());
  return std::move(fetched->descriptor);
}

Checked<gate::FileRef> TaskCaller::find_file(int number) {
  auto file = tasks_.proxy_fds.find(call_.task(), number);
  if (file && *file) return std::move(*file);
  return refuse(rules::kBadDescriptor.with(file ? EINVAL : EBADF),
                fmt::format("fd={} is not an open device", number));
}

SysResult<int64_t> TaskCaller::receive(gate::FileRef file) {
  received_ = std::move(file);
  return 0;
}

Checked<int64_t> TaskCaller::receive(const gate::MapRequest& request, gate::MappingPlan plan) {
  const Checked<uint64_t> placed = place_mapping(call_, tasks_.spaces, plan, request.access);
  // The gate has allowed the request, so the gate will not report this failure.
  if (!placed && placed.error().rule.id == rules::kUnavailable.id &&
      !tasks_.told_of_failed_mapping.exchange(true)) {
    print_denial(tasks_.tracer, {.request = "mmap"}, placed.error(), *this);
  }
  return as_signed(TRY(placed));
}

SysResult<int64_t> TaskCaller::install(gate::FileRef file) {
  int number = -1;
  const bool close_on_exec = file->was_made_close_on_exec();
  TRY(tasks_.proxy_fds.create(std::move(file), [&](int descriptor) -> SysResult<> {
    number = TRY(call_.add_descriptor(descriptor, close_on_exec));
    return {};
  }));
  return number;
}

// No system call asks for an allocation: a task has its own memory and eventfds.
SysResult<int64_t> TaskCaller::receive(uint64_t /*bytes*/, gate::Allowance /*allowance*/) {
  return fail(ENOSYS);
}

SysResult<int64_t> TaskCaller::wait_for(const std::function<SysResult<int64_t>()>& call) {
  return gate::run_interruptibly(call, [this] {
    const auto pending = tasks_.tracer.look_up(tracer::Op::kHasPendingSignal, call_.task());
    signalled_ = pending && pending->values[0] != 0;
    return signalled_ || !call_.still_waiting();
  });
}

}  // namespace devgate::frontend
