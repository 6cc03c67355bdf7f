#include "proxy/executor/relay_thread.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>

#include "proxy/os/cast.h"

namespace devgate::executor {
namespace {

using Clock = std::chrono::steady_clock;

// After a ring it spins for this long. Then each sleep is a fraction of the time that has passed,
// so a ring is late by no more than that fraction of the pause before it.
constexpr Clock::duration kSpinTime = std::chrono::milliseconds(1);
constexpr int kSleepFraction = 16;
constexpr Clock::duration kLongestSleep = std::chrono::milliseconds(8);
constexpr int kLooksBetweenYields = 512;

std::atomic_ref<uint64_t> slot_at(const Mapping& slots, uint64_t offset) {
  return std::atomic_ref(*pointer_to<uint64_t>(slots.address() + offset));
}

}  // namespace

RelayThread::RelayThread(Mapping slots, std::unique_ptr<DeviceMapping> doorbells,
                         std::unique_ptr<DeviceMapping> flush)
    : slots_(std::move(slots)), doorbells_(std::move(doorbells)), flush_(std::move(flush)) {
  std::ranges::fill(slots_.bytes(), std::byte{0xff});
}

SysResult<> RelayThread::watch(uint64_t offset, bool whether) {
  if (offset % sizeof(uint64_t) != 0 || offset >= slots_.bytes().size()) return fail(EINVAL);
  thread_ = {};
  slot_at(slots_, offset).store(kIdle);
  watched_.erase(offset);
  if (whether) watched_.insert(offset);
  if (watched_.empty()) return {};
  try {
    thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  } catch (const std::system_error&) {
    return fail(ENOMEM);
  }
  return {};
}

// A store to a device reports nothing to its maker, so neither do these.
bool RelayThread::pass_on() {
  constexpr uint32_t kFlush = 1;
  bool rang = false;
  for (const uint64_t offset : watched_) {
    const std::atomic_ref slot = slot_at(slots_, offset);
    if (slot.load(std::memory_order_relaxed) == kIdle) continue;
    const uint64_t value = slot.exchange(kIdle);
    if (value == kIdle) continue;
    if (flush_) std::ignore = flush_->store(0, bytes_of(kFlush));
    std::ignore = doorbells_->store(offset, bytes_of(value));
    rang = true;
  }
  return rang;
}

void RelayThread::run(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any timer;
  for (auto latest_ring = Clock::now(); !stop.stop_requested();) {
    const Clock::duration pause = Clock::now() - latest_ring;
    bool rang = false;
    if (pause < kSpinTime) {
      for (int look = 0; look < kLooksBetweenYields; ++look) {
        if (pass_on()) rang = true;
        __builtin_ia32_pause();
      }
      if (!rang) std::this_thread::yield();  // the sandbox may be waiting for this CPU
    } else {
      timer.wait_for(lock, stop, std::min(pause / kSleepFraction, kLongestSleep),
                     [] { return false; });
      rang = pass_on();
    }
    if (rang) latest_ring = Clock::now();
  }
}

}  // namespace devgate::executor
