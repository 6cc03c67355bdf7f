// Passes a sandbox's doorbell stores on to the device. Nothing reports a store, so it polls.
#pragma once

#include <map>
#include <memory>
#include <stop_token>
#include <thread>

#include "drivers/api/backend.h"
#include "proxy/os/mapping.h"

namespace devgate::executor {

class RelayThread {
 public:
  // What a slot holds when there is nothing to pass on. Zero is a valid doorbell value.
  static constexpr uint64_t kIdle = ~uint64_t{0};

  // `flush` may be null.
  RelayThread(os::Mapping slots, std::unique_ptr<drivers::DeviceMapping> doorbells,
              std::unique_ptr<drivers::DeviceMapping> flush);

  // Only one thread may call this at a time. The relay thread runs only while a slot is watched.
  SysResult<> watch(uint64_t offset, bool enable, uint64_t write_index);

 private:
  void ring(uint64_t offset, uint64_t value);
  bool pass_on();
  void run(const std::stop_token& stop);

  os::Mapping slots_;
  std::unique_ptr<drivers::DeviceMapping> doorbells_;
  std::unique_ptr<drivers::DeviceMapping> flush_;
  // The address of each slot's write index. It is changed only while the thread is stopped.
  std::map<uint64_t, uint64_t> watched_;
  std::jthread thread_;
};

}  // namespace devgate::executor
