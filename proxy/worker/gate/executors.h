// The executors of one profile in one sandbox. Each client has one, until that client ends.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "drivers/api/guard.h"
#include "proxy/worker/gate/executor.h"
#include "proxy/worker/gate/meter.h"
#include "proxy/worker/gate/request.h"

namespace devgate::gate {

class Executors {
 public:
  Executors(const policy::Profile& profile, MakeExecutor make);
  Executors(const Executors&) = delete;
  Executors& operator=(const Executors&) = delete;
  Executors(Executors&&) = delete;
  Executors& operator=(Executors&&) = delete;
  ~Executors();

  // Adds a guard to be told of each executor that ends. Call it before the first request.
  void add_guard(std::shared_ptr<drivers::Guard> guard) { guards_.insert(std::move(guard)); }

  // Call `sweep` first, or a process that has called exec or reuses an id gets an old executor.
  Checked<std::shared_ptr<Executor>> executor_of(ClientLiveness client, uint64_t quota);

  // Ends those whose clients have. Call it with no guard locked.
  void sweep();

 private:
  struct Entry {
    ClientLiveness client;
    std::shared_ptr<Executor> executor;
    Charge charge;
    bool ending = false;
  };

  void end_those(const std::function<bool(const Entry&)>& is_over);  // under the lock
  void sweep_when_due(const std::stop_token& stop);

  const policy::Profile& profile_;
  MakeExecutor make_;
  Usage usage_{rules::kExecutors};
  std::set<std::shared_ptr<drivers::Guard>> guards_;
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::vector<Entry> entries_;
  std::jthread sweeper_;
};

}  // namespace devgate::gate
