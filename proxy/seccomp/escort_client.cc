#include "proxy/seccomp/escort_client.h"

#include <sys/syscall.h>

#include <algorithm>

#include "proxy/os/file_owner.h"
#include "proxy/os/waiting.h"

namespace devgate {

using escort::Op;

SysResult<EscortReply> EscortClient::Channel::exchange(Op op, pid_t task, const Args& args,
                                                       std::span<const std::byte> payload,
                                                       int descriptor) {
  if (!carrier && wait_readable(socket.get(), {})) {
    if (auto greeting = escort::receive_answer(socket.get()))
      carrier = std::move(greeting->descriptor);
  }
  if (!carrier) return fail(EPERM);
  escort::Question question{op, {}, args, {}};
  if (payload.size() > question.payload.size()) return fail(ENAMETOOLONG);
  std::ranges::copy(payload, bytes_of(question.payload).begin());
  set_owner(carrier.get(), task);
  TRY(send_message(socket.get(), question, descriptor));
  EscortReply reply = TRY(escort::receive_answer(socket.get()));
  if (!escort::answers_with_task(op)) return reply;
  reply.values[0] = as_register(owner_of(carrier.get()));
  if (reply.values[0] == 0) return fail(ESRCH);
  return reply;
}

SysResult<EscortReply> EscortClient::look_up(Op op, pid_t task, const Args& args,
                                             std::span<const std::byte> payload) {
  const std::scoped_lock lock(lookups_mutex_);
  return lookups_.exchange(op, task, args, payload);
}

SysResult<> EscortClient::vet_listener(int descriptor) {
  const std::scoped_lock lock(lookups_mutex_);
  TRY(lookups_.exchange(Op::kVetListener, 0, {}, {}, descriptor));
  return {};
}

SysResult<> EscortClient::tell_tracer(Op op, pid_t task, const Args& args,
                                      std::span<const std::byte> payload) {
  const std::scoped_lock lock(tracer_mutex_);
  TRY(tracer_.exchange(op, task, args, payload));
  return {};
}

SysResult<> EscortClient::stop_siblings(Op op, pid_t task, std::span<const pid_t> excused) {
  const std::scoped_lock lock(tracer_mutex_);
  for (const pid_t id : excused) {
    // Most places in the list are empty.
    if (id != 0) std::ignore = tracer_.exchange(Op::kExcuse, id);
  }
  TRY(tracer_.exchange(op, task));
  return {};
}

void EscortClient::release(pid_t task, std::optional<int64_t> result) {
  const std::scoped_lock lock(tracer_mutex_);
  // This fails only if the task or the tracer has died.
  std::ignore =
      tracer_.exchange(Op::kRelease, task, {result ? 1U : 0U, as_register(result.value_or(0))}, {});
}

bool EscortClient::serve_helper(const Listener& listener, const Notification& call) {
  const std::scoped_lock lock(loan_mutex_);
  if (helper_ == 0 || call.task != helper_) return false;
  if (call.call == SYS_ioctl && low_word(call.args[1]) == escort::kBorrowRequest) {
    const auto given = listener.answer_with_descriptor(call, loan_, true, escort::kBorrowedNumber);
    loan_taken_ = given.has_value();
    if (!given) std::ignore = listener.answer(call, -given.error().value);
  } else {
    std::ignore = listener.let_kernel_run(call);  // no other call names a proxy descriptor
  }
  return true;
}

Seizure::~Seizure() {
  offer(0, -1);
  if (seized_) std::ignore = ask(Op::kPark);
}

void Seizure::offer(pid_t helper, int descriptor) {
  const std::scoped_lock lock(escort_.loan_mutex_);
  escort_.helper_ = helper;
  escort_.loan_ = descriptor;
  if (descriptor >= 0) escort_.loan_taken_ = false;
}

SysResult<uint64_t> Seizure::ask(Op op, const EscortClient::Args& args) {
  return TRY(escort_.tracer_.exchange(op, task_, args, {})).values[0];
}

SysResult<> Seizure::seize() {
  TRY(ask(Op::kSeize));
  seized_ = true;
  return {};
}

SysResult<> Seizure::lend(int descriptor) {
  if (helper_ == 0) helper_ = low_int(TRY(ask(Op::kStartHelper)));
  offer(helper_, descriptor);
  const auto borrowed = ask(Op::kBorrow);
  offer(helper_, -1);
  TRY(borrowed);
  // A filter that the sandbox installed can fake the call's success, and leave another file there.
  const std::scoped_lock lock(escort_.loan_mutex_);
  if (!escort_.loan_taken_) return fail(EPERM);
  return {};
}

}  // namespace devgate
