// One process's events, and the threads that wait for them.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "drivers/amd/common/abi.h"
#include "drivers/api/model_host.h"

namespace devgate::drivers::amd::model {

class Events {
 public:
  Events(ModelHost& host, bool with_ages) : host_(&host), with_ages_(with_ages) {}

  // The page has a slot for each signal event, which the GPU writes before it interrupts.
  bool has_page() const { return slots_ != 0; }
  void set_page(std::shared_ptr<DeviceMemory> page);

  SysResult<> create(kfd_ioctl_create_event_args& args);
  SysResult<> destroy(uint32_t id);
  SysResult<> set(uint32_t id);
  SysResult<> reset(uint32_t id);
  void destroy_all();

  // Releases `mutex` while it sleeps.
  SysResult<> wait(kfd_ioctl_wait_events_args& args, std::mutex& mutex);
  size_t waiters() const { return waiters_.size(); }

  void interrupt(uint32_t id);
  void report(const kfd_hsa_memory_exception_data& fault);

 private:
  struct Event {
    uint32_t type = 0;
    bool auto_reset = false;
    bool signaled = false;
    uint64_t age = 1;
    kfd_hsa_memory_exception_data fault{};
  };

  struct Interest {
    uint32_t id = 0;
    bool by_age = false;
    bool queued = false;  // the event was not yet set when the wait began
    bool activated = false;
  };

  struct Waiter {
    std::vector<Interest> interests;
    bool lost_an_event = false;
    std::atomic<uint32_t> wakeups = 0;

    uint32_t result(bool wait_for_all) const;
  };

  SysResult<Event*> settable(uint32_t id);
  void signal(uint32_t id, Event& event);
  bool acknowledge(uint32_t id);
  void wake(Waiter& waiter);

  SysResult<Interest> interest_in(const kfd_event_data& data);
  SysResult<> sleep(Waiter& waiter, kfd_ioctl_wait_events_args& args, std::mutex& mutex);
  SysResult<> copy_out_data(const Waiter& waiter, uint64_t events_ptr);
  void restore_consumed(const Waiter& waiter);

  ModelHost* host_;
  bool with_ages_;
  std::map<uint32_t, Event> events_;
  std::vector<Waiter*> waiters_;
  std::shared_ptr<DeviceMemory> page_;  // null for the driver's page, which no model GPU reaches
  uint32_t slots_ = 0;
};

}  // namespace devgate::drivers::amd::model
