#include "drivers/amd/model/events.h"

#include <algorithm>
#include <chrono>
#include <limits>

#include "drivers/amd/model/lowest_free.h"

namespace devgate::drivers::amd::model {
namespace {

constexpr uint64_t kIdleSlot = ~uint64_t{0};
constexpr uint32_t kSlotsInOwnPage = 256;
constexpr uint32_t kFirstOtherId = 0x4000'0000;
constexpr uint32_t kMostInOneWait = 65'536;  // where the driver's allocation fails
constexpr uint32_t kLongestTimeout = std::numeric_limits<int32_t>::max();

}  // namespace

void Events::set_page(std::shared_ptr<DeviceMemory> page) {
  page_ = std::move(page);
  slots_ = static_cast<uint32_t>(std::min<size_t>(page_->words().size(), KFD_SIGNAL_EVENT_LIMIT));
  for (uint64_t& slot : page_->words().first(slots_)) std::atomic_ref(slot).store(kIdleSlot);
}

SysResult<> Events::create(kfd_ioctl_create_event_args& args) {
  args.event_page_offset = 0;
  uint32_t id = 0;
  if (args.event_type == KFD_IOC_EVENT_SIGNAL || args.event_type == KFD_IOC_EVENT_DEBUG_EVENT) {
    if (!has_page()) slots_ = kSlotsInOwnPage;
    id = lowest_free(events_, 1);
    if (id >= slots_) return fail(ENOSPC);
    acknowledge(id);
    args.event_page_offset = mmap_offset_of(MmapType::kEvents, 0);
    args.event_slot_index = id;
  } else {
    id = lowest_free(events_, kFirstOtherId);
  }
  events_[id] = {.type = args.event_type, .auto_reset = args.auto_reset != 0};
  args.event_id = id;
  args.event_trigger_data = id;
  return {};
}

SysResult<> Events::destroy(uint32_t id) {
  if (events_.erase(id) == 0) return fail(EINVAL);
  for (Waiter* waiter : waiters_) {
    if (std::ranges::count(waiter->interests, id, &Interest::id) == 0) continue;
    waiter->lost_an_event = true;
    wake(*waiter);
  }
  return {};
}

void Events::destroy_all() {
  while (!events_.empty()) std::ignore = destroy(events_.begin()->first);
  page_.reset();
}

SysResult<Events::Event*> Events::settable(uint32_t id) {
  const auto found = events_.find(id);
  if (found == events_.end() || found->second.type != KFD_IOC_EVENT_SIGNAL) return fail(EINVAL);
  return &found->second;
}

SysResult<> Events::set(uint32_t id) {
  signal(id, *TRY(settable(id)));
  return {};
}

SysResult<> Events::reset(uint32_t id) {
  TRY(settable(id))->signaled = false;
  return {};
}

void Events::wake(Waiter& waiter) {
  ++waiter.wakeups;
  host_->wake_up_all(waiter.wakeups);
}

// An event that resets itself stays set only if nobody is waiting for it.
void Events::signal(uint32_t id, Event& event) {
  event.signaled = true;
  ++event.age;
  for (Waiter* waiter : waiters_) {
    for (Interest& interest : waiter->interests) {
      if (interest.id != id || !interest.queued) continue;
      event.signaled = !event.auto_reset;
      if (!std::exchange(interest.activated, true)) wake(*waiter);
    }
  }
}

bool Events::acknowledge(uint32_t id) {
  if (!page_ || id >= slots_) return false;
  return std::atomic_ref(page_->words()[id]).exchange(kIdleSlot) != kIdleSlot;
}

// The id is only a hint. The slots say which events have happened.
void Events::interrupt(uint32_t id) {
  const auto hinted = events_.find(id);
  if (hinted != events_.end() && acknowledge(id)) {
    signal(id, hinted->second);
    return;
  }
  for (auto& [other, event] : events_) {
    if (acknowledge(other)) signal(other, event);
  }
}

void Events::report(const kfd_hsa_memory_exception_data& fault) {
  for (auto& [id, event] : events_) {
    if (event.type != KFD_IOC_EVENT_MEMORY) continue;
    event.fault = fault;
    signal(id, event);
  }
}

uint32_t Events::Waiter::result(bool wait_for_all) const {
  if (lost_an_event) return KFD_IOC_WAIT_RESULT_FAIL;
  const bool complete = std::ranges::all_of(interests, &Interest::activated) ||
                        (!wait_for_all && std::ranges::any_of(interests, &Interest::activated));
  return complete ? KFD_IOC_WAIT_RESULT_COMPLETE : KFD_IOC_WAIT_RESULT_TIMEOUT;
}

SysResult<Events::Interest> Events::interest_in(const kfd_event_data& data) {
  const auto found = events_.find(data.event_id);
  if (found == events_.end()) return fail(EINVAL);
  Event& event = found->second;
  const uint64_t last_age = data.signal_event_data.last_event_age;
  const bool by_age = with_ages_ && event.type == KFD_IOC_EVENT_SIGNAL && last_age != 0;
  const bool activated = event.signaled || (by_age && last_age != event.age);
  if (event.auto_reset) event.signaled = false;
  return Interest{data.event_id, by_age, !activated, activated};
}

SysResult<> Events::sleep(Waiter& waiter, kfd_ioctl_wait_events_args& args, std::mutex& mutex) {
  using Clock = std::chrono::steady_clock;
  using std::chrono::milliseconds;
  const auto deadline = Clock::now() + milliseconds(std::min(args.timeout, kLongestTimeout));
  const auto time_left = [&] {
    if (args.timeout == kWaitForever) return kLongestTimeout;
    const auto left = std::chrono::ceil<milliseconds>(deadline - Clock::now());
    return static_cast<uint32_t>(std::max<int64_t>(left.count(), 0));
  };
  while (waiter.result(args.wait_for_all != 0) == KFD_IOC_WAIT_RESULT_TIMEOUT) {
    const uint32_t left = time_left();
    if (left == 0) break;
    const uint32_t seen = waiter.wakeups;
    mutex.unlock();
    const SysResult<> slept = host_->wait_event_interruptible(waiter.wakeups, seen, left);
    mutex.lock();
    if (slept) continue;
    if (args.timeout != kWaitForever) args.timeout = time_left();
    return slept;
  }
  return {};
}

SysResult<> Events::copy_out_data(const Waiter& waiter, uint64_t events_ptr) {
  for (const Interest& interest : waiter.interests) {
    const Event& event = events_.at(interest.id);
    if (interest.activated && event.type == KFD_IOC_EVENT_MEMORY) {
      TRY(copy_out(*host_, events_ptr, event.fault));
    } else if (interest.activated && interest.by_age) {
      TRY(copy_out(*host_, events_ptr, event.age));
    }
    events_ptr += sizeof(kfd_event_data);
  }
  return {};
}

// An interrupted wait is restarted, so the events that it consumed must be restored.
void Events::restore_consumed(const Waiter& waiter) {
  for (const Interest& interest : waiter.interests) {
    const auto found = events_.find(interest.id);
    if (interest.activated && found != events_.end() && found->second.auto_reset) {
      signal(interest.id, found->second);
    }
  }
}

SysResult<> Events::wait(kfd_ioctl_wait_events_args& args, std::mutex& mutex) {
  args.wait_result = KFD_IOC_WAIT_RESULT_FAIL;
  if (args.num_events > kMostInOneWait) return fail(ENOMEM);
  if (!Extent::of(args.events_ptr, args.num_events * sizeof(kfd_event_data))) return fail(EFAULT);
  Waiter waiter;
  for (uint32_t index = 0; index < args.num_events; ++index) {
    const uint64_t address = args.events_ptr + index * sizeof(kfd_event_data);
    const kfd_event_data data = TRY(copy_in<kfd_event_data>(*host_, address));
    waiter.interests.push_back(TRY(interest_in(data)));
  }

  waiters_.push_back(&waiter);
  const SysResult<> slept = sleep(waiter, args, mutex);
  std::erase(waiters_, &waiter);
  if (!slept) {
    restore_consumed(waiter);
    return slept;
  }

  const uint32_t result = waiter.result(args.wait_for_all != 0);
  if (result == KFD_IOC_WAIT_RESULT_FAIL) return fail(EIO);
  if (result == KFD_IOC_WAIT_RESULT_COMPLETE) TRY(copy_out_data(waiter, args.events_ptr));
  args.wait_result = result;
  return {};
}

}  // namespace devgate::drivers::amd::model
