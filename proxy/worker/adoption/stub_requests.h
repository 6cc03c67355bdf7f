// Any thread of a listener may receive a stub's request. This routes the request to the thread that
// waits for it.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>

#include "proxy/os/listener.h"

namespace devgate::adoption {

bool is_stub_request(const os::Notification& call);

// What a request carries.
inline uint64_t frame_in(const os::Notification& request) { return request.args[2]; }
inline uint64_t result_in(const os::Notification& request) { return request.args[3]; }
inline uint64_t token_in(const os::Notification& request) { return request.args[4]; }

// A forked child that presents this token has nothing left to do.
inline constexpr uint64_t kFinishedChild = 1;

class StubRequests {
 public:
  // Receives the requests of one task, and the first request of each child that has the inbox's
  // token.
  class Inbox {
   public:
    Inbox(StubRequests& requests, pid_t task);
    Inbox(const Inbox&) = delete;
    Inbox& operator=(const Inbox&) = delete;
    ~Inbox();

    uint64_t token() const { return token_; }
    std::optional<os::Notification> take(std::chrono::milliseconds timeout);

   private:
    friend class StubRequests;

    StubRequests& requests_;
    pid_t task_;
    uint64_t token_ = 0;
    std::deque<os::Notification> arrived_;
    std::atomic<bool> has_any_ = false;
    std::condition_variable arrival_;
  };

  // Returns false if the call is not part of a stub operation in progress.
  bool deliver(const os::Listener& listener, const os::Notification& call);

 private:
  std::atomic<size_t> open_ = 0;
  std::mutex mutex_;
  std::map<pid_t, Inbox*> by_task_;
  std::map<uint64_t, Inbox*> by_token_;
  uint64_t last_token_ = kFinishedChild;
};

}  // namespace devgate::adoption
