// On a real node, a process is not gone until its calls have returned and its files are closed.
// Here a killed caller can be reaped while the worker still has its call, and so its file, in hand.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <thread>

#include "proxy/escort/protocol.h"
#include "proxy/gate/open_file.h"

namespace devgate {

class CallsInFlight {
 public:
  void begin(size_t thread, pid_t task, const GrantedDevice& device) {
    calls_.at(thread).task = task;
    calls_.at(thread).device = &device;
  }

  void end(size_t thread) { calls_.at(thread).device = nullptr; }

  // Bounded, since a driver may never return.
  void await_orphans(const GrantedDevice& device) const {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
    for (const Call& call : calls_) {
      while (call.device == &device && !same_address_space(call.task, call.task) &&
             std::chrono::steady_clock::now() < deadline) {
        std::this_thread::sleep_for(std::chrono::microseconds(200));
      }
    }
  }

 private:
  struct Call {
    std::atomic<pid_t> task = 0;
    std::atomic<const GrantedDevice*> device = nullptr;
  };
  std::array<Call, escort::kMaxExcused> calls_;
};

}  // namespace devgate
