#include "proxy/worker/task/tracer_client.h"

#include <sys/syscall.h>

#include <algorithm>

#include "proxy/os/file_owner.h"
#include "proxy/os/waiting.h"

namespace devgate::task {

using tracer::Op;

SysResult<TracerReply> TracerClient::Channel::exchange(Op op, pid_t task, const Args& args,
                                                       std::span<const std::byte> payload,
                                                       int descriptor) {
  if (!carrier && os::wait_readable(socket.get(), {})) {
    if (auto greeting = ipc::receive_reply(socket.get())) carrier = std::move(greeting->descriptor);
  }
  if (!carrier) return fail(EPERM);
  tracer::RequestMessage request{op, {}, args, {}};
  if (payload.size() > request.payload.size()) return fail(ENAMETOOLONG);
  std::ranges::copy(payload, bytes_of(request.payload).begin());
  os::set_owner(carrier.get(), task);
  TRY(os::send_message(socket.get(), request, descriptor));
  TracerReply reply = TRY(ipc::receive_reply(socket.get()));
  if (!tracer::replies_with_task(op)) return reply;
  reply.values[0] = as_register(os::owner_of(carrier.get()));
  if (reply.values[0] == 0) return fail(ESRCH);
  return reply;
}

SysResult<TracerReply> TracerClient::look_up(Op op, pid_t task, const Args& args,
                                             std::span<const std::byte> payload) {
  const std::scoped_lock lock(lookups_mutex_);
  return lookups_.exchange(op, task, args, payload);
}

SysResult<> TracerClient::check_listener(int descriptor) {
  const std::scoped_lock lock(lookups_mutex_);
  TRY(lookups_.exchange(Op::kCheckListener, 0, {}, {}, descriptor));
  return {};
}

SysResult<> TracerClient::tell_tracer(Op op, pid_t task, const Args& args,
                                      std::span<const std::byte> payload) {
  const std::scoped_lock lock(tracing_mutex_);
  TRY(tracing_.exchange(op, task, args, payload));
  return {};
}

SysResult<> TracerClient::stop_siblings(Op op, pid_t task, std::span<const pid_t> blocked_tids) {
  const std::scoped_lock lock(tracing_mutex_);
  for (const pid_t id : blocked_tids) {
    // Most places in the list are empty.
    if (id != 0) std::ignore = tracing_.exchange(Op::kMarkBlocked, id);
  }
  TRY(tracing_.exchange(op, task));
  return {};
}

void TracerClient::release(pid_t task, std::optional<int64_t> result) {
  const std::scoped_lock lock(tracing_mutex_);
  // This fails only if the task or the tracer has died.
  std::ignore = tracing_.exchange(Op::kRelease, task,
                                  {result ? 1U : 0U, as_register(result.value_or(0))}, {});
}

bool TracerClient::serve_helper(const os::Listener& listener, const os::Notification& call) {
  const std::scoped_lock lock(offer_mutex_);
  if (helper_ == 0 || call.task != helper_) return false;
  if (call.call == SYS_ioctl && low_word(call.args[1]) == tracer::kInjectFdRequest) {
    const auto given =
        listener.answer_with_descriptor(call, offered_fd_, true, tracer::kInjectedFd);
    offer_taken_ = given.has_value();
    if (!given) std::ignore = listener.answer(call, -given.error().value);
  } else {
    std::ignore = listener.let_kernel_run(call);  // no other call names a proxy descriptor
  }
  return true;
}

PtraceSession::~PtraceSession() {
  offer(0, -1);
  if (seized_) std::ignore = ask(Op::kPark);
}

void PtraceSession::offer(pid_t helper, int descriptor) {
  const std::scoped_lock lock(tracer_.offer_mutex_);
  tracer_.helper_ = helper;
  tracer_.offered_fd_ = descriptor;
  if (descriptor >= 0) tracer_.offer_taken_ = false;
}

SysResult<uint64_t> PtraceSession::ask(Op op, const TracerClient::Args& args) {
  return TRY(tracer_.tracing_.exchange(op, task_, args, {})).values[0];
}

SysResult<> PtraceSession::seize() {
  TRY(ask(Op::kSeize));
  seized_ = true;
  return {};
}

SysResult<> PtraceSession::inject_fd(int descriptor) {
  if (helper_ == 0) helper_ = low_int(TRY(ask(Op::kStartHelper)));
  offer(helper_, descriptor);
  const auto borrowed = ask(Op::kReceiveFd);
  offer(helper_, -1);
  TRY(borrowed);
  // A filter that the sandbox installed can fake the call's success, and leave another file there.
  const std::scoped_lock lock(tracer_.offer_mutex_);
  if (!tracer_.offer_taken_) return fail(EPERM);
  return {};
}

}  // namespace devgate::task
