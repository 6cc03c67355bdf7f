// The executors of one profile in one sandbox. Each client has one, until that client ends.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "drivers/guard.h"
#include "proxy/gate/executor.h"
#include "proxy/gate/meter.h"
#include "proxy/gate/request.h"

namespace devgate {

class Executors {
 public:
  Executors(const Profile& profile, MakeExecutor make);
  Executors(const Executors&) = delete;
  Executors& operator=(const Executors&) = delete;
  Executors(Executors&&) = delete;
  Executors& operator=(Executors&&) = delete;
  ~Executors();

  // Adds a guard to be told of each executor that ends. Call it before the first request.
  void add_guard(std::shared_ptr<Guard> guard) { guards_.insert(std::move(guard)); }

  // Call `sweep` first, or a process that has called exec or reuses an id gets an old executor.
  Checked<std::shared_ptr<Executor>> executor_of(Presence client, uint64_t quota);

  // Ends those whose clients have. Call it with no guard locked.
  void sweep();

 private:
  struct Entry {
    Presence client;
    std::shared_ptr<Executor> executor;
    Charge charge;
    bool ending = false;
  };

  void end_those(const std::function<bool(const Entry&)>& is_over);  // under the lock
  void sweep_when_due(const std::stop_token& stop);

  const Profile& profile_;
  MakeExecutor make_;
  Usage usage_{rules::kExecutors};
  std::set<std::shared_ptr<Guard>> guards_;
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::vector<Entry> entries_;
  std::jthread sweeper_;
};

}  // namespace devgate
