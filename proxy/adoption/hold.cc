#include "proxy/adoption/hold.h"

#include <algorithm>

#include "proxy/os/socket.h"

namespace devgate::adoption {
namespace {

using escort::Op;

// A message of one byte that carries a descriptor, as it lies at `address` in the sandbox.
struct DescriptorMessage {
  msghdr header;
  iovec data;
  std::array<std::byte, CMSG_LEN(0)> rights;
  int descriptor;
};

SysResult<> send_from_helper(Seizure& seizure, StubThread& thread, int socket, int number) {
  const uint64_t address = TRY(thread.put(DescriptorMessage{}));
  const auto at = [&](size_t offset) { return address + offset; };
  const DescriptorMessage message{
      {.msg_iov = pointer_to<iovec>(at(offsetof(DescriptorMessage, data))),
       .msg_iovlen = 1,
       .msg_control = pointer_to(at(offsetof(DescriptorMessage, rights))),
       .msg_controllen = CMSG_LEN(sizeof(int))},
      {pointer_to(address), 1},
      std::bit_cast<std::array<std::byte, CMSG_LEN(0)>>(
          std::array<uint32_t, 4>{CMSG_LEN(sizeof(int)), 0, SOL_SOCKET, SCM_RIGHTS}),
      number};
  TRY(thread.store(address, message));
  TRY(seizure.lend(socket));
  TRY(seizure.ask(Op::kSendMessage, {address}));
  return {};
}

// Only a task of the process can make one for it. One that handles the kernel's own faults is a
// tool for exploiting the kernel, so that task is a helper, whose descriptors no tenant can reach.
SysResult<Userfaultfd> fetch_userfaultfd(RemoteProcess& process, Seizure& seizure) {
  const SocketPair channel = TRY(make_channel());
  TRY(seizure.lend(process.spaces().userfaultfd_device()));
  const int number = low_int(TRY(seizure.ask(Op::kMakeUserfaultfd)));
  TRY(send_from_helper(seizure, process.thread(), channel.far.get(), number));
  ::shutdown(channel.near.get(), SHUT_RD);  // a filter of the sandbox's own can fake the sending
  std::byte unused{};
  return Userfaultfd::from(TRY(receive_message(channel.near.get(), unused)).descriptor);
}

SysResult<const Userfaultfd*> userfaultfd_of(RemoteProcess& process) {
  if (process.spaces().userfaultfd_device() < 0) return fail(ENOSYS);
  std::optional<SysResult<Userfaultfd>>& made = process.space().userfaultfd;
  if (!made) {
    TRY(process.with_seized_thread(
        [&](Seizure& seizure) { made = fetch_userfaultfd(process, seizure); }));
  }
  if (!made || !*made) return fail(ENOSYS);
  return &**made;
}

// The thread in the stub must not wait for itself. A thread that exits does not wait at all: the
// kernel drops the store with which it tells pthread_join.
bool cannot_wait_for(const RemoteProcess& process, Extent range) {
  return range.contains(process.frame().rseq) ||
         std::ranges::any_of(process.ledger().overlapping(range), &Piece::has_thread_control_block);
}

}  // namespace

SysResult<> Hold::block(std::span<const Extent> ranges, Against against) {
  if (against == Against::kEverything ||
      std::ranges::any_of(ranges, [&](Extent range) { return cannot_wait_for(process_, range); })) {
    return fail(EDEADLK);
  }
  userfaultfd_ = TRY(userfaultfd_of(process_));
  for (const Extent range : ranges) {
    TRY(against == Against::kWrites ? userfaultfd_->block_writes(range)
                                    : userfaultfd_->block_missing_pages(range));
    blocked_.push_back(range);
  }
  return {};
}

void Hold::unblock() {
  for (const Extent range : std::exchange(blocked_, {})) userfaultfd_->unblock(range);
}

SysResult<> Hold::take(std::span<const Extent> ranges, Against against) {
  if (process_.is_alone()) return {};
  TRY(process_.thread().flush());
  replacing_ = std::unique_lock(*process_.space().memory->replacing);
  if (block(ranges, against)) return {};
  unblock();
  frozen_ = true;
  return process_.stop_siblings(Op::kFreeze);
}

Hold::~Hold() {
  if (!replacing_) return;
  std::ignore = process_.thread().flush();
  if (lets_threads_run()) {
    process_.spaces().restart_futex_waits_soon(process_.space().memory->process, blocked_);
  }
  unblock();
  if (!frozen_) return;
  std::ignore =
      process_.thread().trapped().escort().tell_tracer(Op::kThaw, process_.space().memory->process);
}

}  // namespace devgate::adoption
