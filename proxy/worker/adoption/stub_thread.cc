#include "proxy/worker/adoption/stub_thread.h"

#include <algorithm>

namespace devgate::adoption {
namespace {

using std::chrono::steady_clock;

// A debugger or job control may stop the thread for any length of time.
constexpr steady_clock::time_point kNoDeadline = steady_clock::time_point::max();
constexpr std::chrono::seconds kCloneTimeout{20};
constexpr std::chrono::milliseconds kLivenessPeriod{20};

SysResult<uint64_t> checked(int64_t result) {
  if (stub::is_errno(result)) return fail(static_cast<int>(-result));
  return as_register(result);
}

}  // namespace

bool is_made_from_stub(const task::TrappedCall& call, task::TaskMemory& memory) {
  std::vector<std::byte> found(stub::code().size());
  const uint64_t start = call.notification().rip - stub::offset_of(stub::kAfterCall);
  return memory.peek(call.task(), start, found) && std::ranges::equal(found, stub::code());
}

StubThread::StubThread(task::TrappedCall& call, StubRequests& requests,
                       const task::TaskMemory::Space& space)
    : call_(call),
      requests_(requests),
      space_(space),
      inbox_(std::make_unique<StubRequests::Inbox>(requests, call.task())) {}

SysResult<os::Notification> StubThread::next_request(steady_clock::time_point deadline) {
  while (steady_clock::now() < deadline) {
    if (const auto request = inbox_->take(kLivenessPeriod)) return *request;
    if (space_.has_gone() || !os::same_address_space(call_.task(), call_.task()))
      return fail(ESRCH);
  }
  return fail(ETIMEDOUT);
}

SysResult<> StubThread::await_request() {
  const os::Notification request = TRY(next_request(kNoDeadline));
  if (request.task != call_.task()) {
    call_.for_child(request).answer(stub::kExitThread);
    return await_request();
  }
  call_.rejoin(request);
  return {};
}

uint64_t StubThread::scratch_for(size_t size) {
  const size_t room = (size + 7) & ~size_t{7};
  if (scratch_used_ + room > sizeof(stub::Mailbox::scratch)) scratch_used_ = 0;
  const uint64_t address = mailbox_ + offsetof(stub::Mailbox, scratch) + scratch_used_;
  scratch_used_ += room;
  return address;
}

SysResult<uint64_t> StubThread::Posted::get() const {
  if (!*result_) TRY(thread_->flush());
  return checked(result_->value_or(-ESRCH));
}

StubThread::Posted StubThread::queue(const stub::Step& step) {
  // One entry is kept for the kEnd step.
  if (steps_.size() + 1 == std::tuple_size_v<decltype(stub::Mailbox::steps)>) std::ignore = flush();
  steps_.push_back(step);
  posted_.emplace_back().thread_ = this;
  return posted_.back();
}

SysResult<> StubThread::start_steps(std::vector<stub::Step> steps, uint64_t token) {
  steps.push_back({{stub::kEnd, {0, 0, 0, 0, token}}});
  const auto bytes = std::as_bytes(std::span(steps));
  if (os::write_at(space_.memory.get(), mailbox_, bytes) != bytes.size()) return fail(ESRCH);
  call_.answer(stub::kRunSteps);
  return {};
}

SysResult<> StubThread::flush() {
  std::vector<stub::Step> steps = std::exchange(steps_, {});
  const std::vector<Posted> posted = std::exchange(posted_, {});
  if (steps.empty()) return {};
  TRY(start_steps(steps, 0));
  TRY(await_request());
  const auto bytes = std::as_writable_bytes(std::span(steps));
  if (os::read_at(space_.memory.get(), mailbox_, bytes) != bytes.size()) return fail(ESRCH);
  for (size_t index = 0; index < steps.size(); ++index)
    *posted[index].result_ = steps[index].result;
  return {};
}

// A new thread shares the mailbox, and writes its own result there too.
SysResult<uint64_t> StubThread::last_result() const {
  return checked(as_signed(result_in(call_.stub_request().value_or(os::Notification{}))));
}

SysResult<uint64_t> StubThread::clone(const stub::Call& call,
                                      const std::function<void(task::TrappedCall)>& on_child) {
  TRY(flush());
  TRY(start_steps({{call}}, on_child ? inbox_->token() : kFinishedChild));
  // Parent or child may ask first. With CLONE_VFORK, the parent asks only after the child has gone
  // on.
  bool unborn = static_cast<bool>(on_child);
  for (bool returned = false; !returned || (unborn && last_result());) {
    const auto request = next_request(returned ? steady_clock::now() + kCloneTimeout : kNoDeadline);
    if (!request && returned) break;  // the child was killed, or will be told to exit
    if (TRY(request).task == call_.task()) {
      call_.rejoin(*request);
      returned = true;
    } else if (std::exchange(unborn, false)) {
      on_child(call_.for_child(*request));
    }
  }
  inbox_ = std::make_unique<StubRequests::Inbox>(requests_, call_.task());  // a token is used once
  return last_result();
}

}  // namespace devgate::adoption
