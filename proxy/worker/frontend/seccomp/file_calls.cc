#include "proxy/worker/frontend/seccomp/file_calls.h"

#include <poll.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "policy/base/cast.h"
#include "proxy/os/waiting.h"
#include "proxy/worker/frontend/seccomp/lock_calls.h"
#include "proxy/worker/gate/admitted.h"

namespace devgate::frontend {
namespace {

SysResult<> control_epoll(const FileCall& call, gate::OpenFile& file, const gate::Gate& gate,
                          const task::TrappedCall& trapped, TaskCaller& caller) {
  const auto [number, operation, address] = call.args;
  epoll_event event{};
  if (low_int(operation) != EPOLL_CTL_DEL && !caller.read(address, bytes_of(event)))
    return fail(EFAULT);
  // The kernel says the same of a driver that has no poll.
  const int descriptor = file.driver()->poll_descriptor();
  if (descriptor < 0 || file.traits().polled) return fail(EPERM);
  const os::UniqueFd epoll =
      TRY(trapped.tracer().look_up(tracer::Op::kFetchEpoll, trapped.task(), {number})).descriptor;
  if (!trapped.still_waiting()) return fail(ESRCH);
  if (call.number == SYS_poll)
    return os::control_epoll(epoll.get(), EPOLL_CTL_ADD, descriptor, event);
  return file.epoll_aliases().control(epoll.get(), low_int(operation), descriptor, call.descriptor,
                                      event, [&] { return gate.take_descriptor(file.device()); });
}

int64_t ready_events(const gate::OpenFile& file, uint64_t wanted) {
  const int descriptor = file.driver()->poll_descriptor();
  // The kernel says the same of a driver that has no poll.
  if (descriptor < 0) return POLLIN | POLLRDNORM | POLLOUT | POLLWRNORM;
  return os::poll_one(descriptor, static_cast<int16_t>(wanted), {});
}

Description with_link(std::string_view link) {
  Description description{};
  link.copy(description.link.data(), description.link.size() - 1);
  description.status.st_nlink = 1;
  description.status.st_blksize = kPageSize;
  return description;
}

}  // namespace

std::optional<FileCall> FileCall::in(const os::Notification& trapped) {
  const auto& args = trapped.args;
  if (trapped.call == SYS_flock || trapped.call == SYS_fcntl)
    return FileCall{trapped.call, low_int(args[0]), {args[1], args[2]}};
  if (trapped.call != SYS_ioctl || low_word(args[1]) != kForwardRequest) return std::nullopt;
  return FileCall{low_int(args[1] >> 32), low_int(args[0]), {args[2], args[3], args[4]}, args[5]};
}

void follow_nonblocking(bool nonblocking, const gate::FileRef& file, gate::Gate& gate,
                        gate::Caller& caller) {
  const int flags = (file->flags() & ~O_NONBLOCK) | (nonblocking ? O_NONBLOCK : 0);
  if (flags == file->flags()) return;
  const gate::FileRequest request{file, gate::FileRequest::Op::kSetFlags, as_register(flags)};
  std::ignore = gate.submit(request, caller);  // a refusal would meet the call itself too
}

std::optional<gate::Request> request_for(const FileCall& call, const gate::FileRef& file) {
  using Op = gate::FileRequest::Op;
  const auto [first, second, third] = call.args;
  switch (call.number) {
    case SYS_read:
    case SYS_write:
      return gate::transfer_at_position(file, call.number == SYS_write, first, second);
    case SYS_pread64:
    case SYS_pwrite64:
      return gate::TransferRequest{.file = file,
                                   .write = call.number == SYS_pwrite64,
                                   .offset = third,
                                   .length = second,
                                   .address = first,
                                   .origin = gate::TransferRequest::Origin::kPread};
    case SYS_lseek:
      return gate::FileRequest{file, Op::kSeek, first, low_word(second)};
    case SYS_fsync:
      return gate::FileRequest{file, Op::kSync};
    case SYS_fcntl:
      if (low_int(first) != F_SETFL) return std::nullopt;
      return gate::FileRequest{file, Op::kSetFlags, second};
    default:
      return std::nullopt;
  }
}

SysResult<int64_t> serve_without_gate(const FileCall& call, gate::OpenFile& file,
                                      const gate::Gate& gate, const task::TrappedCall& trapped,
                                      TaskCaller& caller) {
  const int command = low_int(call.args[0]);
  if (call.number == SYS_fcntl && command == F_GETFL) return file.flags();
  if (call.number == SYS_ppoll) return ready_events(file, call.args[0]);
  if (call.number == SYS_fcntl) {
    TRY(serve_record_lock(file, call.descriptor, command, call.args[1], caller));
  } else if (call.number == SYS_flock) {
    TRY(serve_flock(file, command, caller));
  } else if (call.number == SYS_epoll_ctl || call.number == SYS_poll) {
    TRY(control_epoll(call, file, gate, trapped, caller));
  } else if (call.number == SYS_sendto && file.traits().polled) {
    caller.put_back_event(file);
  } else {
    return fail(ENOSYS);
  }
  return 0;
}

Description describe_node(const drivers::DeviceNode& node, os::FileId placeholder) {
  Description description = with_link(node.path);
  description.status.st_dev = placeholder.device;
  description.status.st_ino = placeholder.inode;
  description.status.st_mode = (node.block ? S_IFBLK : S_IFCHR) | DEFFILEMODE;
  description.status.st_rdev = makedev(node.major_number, node.minor_number);
  return description;
}

Description describe_returned(const gate::OpenFile& file) {
  Description description = with_link(file.traits().link);
  description.status.st_mode = S_IRUSR | S_IWUSR;  // an anonymous inode has no type
  if (const auto real = file.driver()->status()) description.status = real->inode;
  return description;
}

}  // namespace devgate::frontend
