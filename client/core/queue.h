// The ordered steps behind a stream.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

#include "client/core/os.h"

namespace devgate::library {

class Queue : public std::enable_shared_from_this<Queue> {
 public:
  // A step runs even if an earlier one failed. `failed` is the queue's failure, or null.
  using Step = std::function<Status(const devgate_status* failed)>;

  Status start();
  // Cancels the steps that can be cancelled, and waits for the rest unless a step is the caller.
  void stop();

  void add(Step step);
  void add_wait_for(Queue& other);
  Status synchronize();

  // This descriptor becomes readable once stop() has been called.
  int cancel_fd() const { return cancel_.get(); }

 private:
  void run();

  Fd cancel_;
  std::thread thread_;
  std::mutex mutex_;
  std::condition_variable wake_;      // for the thread
  std::condition_variable progress_;  // for synchronize()
  std::thread::id runner_;
  std::deque<Step> steps_;
  uint64_t added_ = 0;
  uint64_t ended_ = 0;
  bool stopping_ = false;
  Status failed_;  // set once, by the thread
};

}  // namespace devgate::library
