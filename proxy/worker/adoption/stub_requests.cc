#include "proxy/worker/adoption/stub_requests.h"

#include <thread>

#include "policy/base/cast.h"
#include "proto/stub.h"

namespace devgate::adoption {

bool is_stub_request(const os::Notification& call) {
  return call.call == SYS_ioctl && low_word(call.args[1]) == stub::kRequest;
}

StubRequests::Inbox::Inbox(StubRequests& requests, pid_t task) : requests_(requests), task_(task) {
  const std::scoped_lock lock(requests_.mutex_);
  token_ = ++requests_.last_token_;
  requests_.by_task_[task_] = requests_.by_token_[token_] = this;
  ++requests_.open_;
}

StubRequests::Inbox::~Inbox() {
  const std::scoped_lock lock(requests_.mutex_);
  // A dead task's id may have been reused.
  const auto entry = requests_.by_task_.find(task_);
  if (entry != requests_.by_task_.end() && entry->second == this) requests_.by_task_.erase(entry);
  requests_.by_token_.erase(token_);
  --requests_.open_;
}

std::optional<os::Notification> StubRequests::Inbox::take(std::chrono::milliseconds timeout) {
  // Most steps take less time than waking this thread would.
  const auto until = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
  while (!has_any_ && std::chrono::steady_clock::now() < until) std::this_thread::yield();
  std::unique_lock lock(requests_.mutex_);
  if (!arrival_.wait_for(lock, timeout, [&] { return !arrived_.empty(); })) return std::nullopt;
  const os::Notification request = arrived_.front();
  arrived_.pop_front();
  has_any_ = !arrived_.empty();
  return request;
}

bool StubRequests::deliver(const os::Listener& listener, const os::Notification& call) {
  const bool is_request = is_stub_request(call);
  if (!is_request && open_ == 0) return false;
  std::unique_lock lock(mutex_);
  Inbox* inbox = by_task_.contains(call.task) ? by_task_.at(call.task) : nullptr;
  if (inbox == nullptr && (!is_request || token_in(call) == 0)) return false;
  if (inbox == nullptr && by_token_.contains(token_in(call))) {
    inbox = by_token_.extract(token_in(call)).mapped();
  }
  if (inbox != nullptr && is_request) {
    inbox->arrived_.push_back(call);
    inbox->has_any_ = true;
    inbox->arrival_.notify_one();
    return true;
  }
  lock.unlock();
  if (!is_request) {
    std::ignore = listener.let_kernel_run(call);  // a step, which names no device
  } else {
    std::ignore = listener.answer(call, token_in(call) == kFinishedChild ? 0 : stub::kExitThread);
  }
  return true;
}

}  // namespace devgate::adoption
