#include "proxy/worker/executor/relay_thread.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>

#include "policy/base/cast.h"

namespace devgate::executor {
namespace {

using Clock = std::chrono::steady_clock;

// After a doorbell write, the relay spins for kSpinTime. Then each sleep is a fraction of the time
// since that write, so a write is late by no more than that fraction of the pause before it.
constexpr Clock::duration kSpinTime = std::chrono::milliseconds(1);
constexpr int kSleepFraction = 16;
constexpr Clock::duration kLongestSleep = std::chrono::milliseconds(8);
constexpr int kLooksBetweenYields = 512;

std::atomic_ref<uint64_t> slot_at(const os::Mapping& slots, uint64_t offset) {
  return std::atomic_ref(*pointer_to<uint64_t>(slots.address() + offset));
}

// The read is guarded, since the sandbox may have truncated the file behind `address`.
uint64_t count_at(uint64_t address) {
  uint64_t count = 0;
  if (address == 0) return 0;
  return os::guarded_read({pointer_to<std::byte>(address), sizeof(count)}, bytes_of(count)) ? count
                                                                                            : 0;
}

}  // namespace

RelayThread::RelayThread(os::Mapping slots, std::unique_ptr<drivers::DeviceMapping> doorbells,
                         std::unique_ptr<drivers::DeviceMapping> flush)
    : slots_(std::move(slots)), doorbells_(std::move(doorbells)), flush_(std::move(flush)) {
  std::ranges::fill(slots_.bytes(), std::byte{0xff});
}

SysResult<> RelayThread::watch(uint64_t offset, bool enable, uint64_t write_index) {
  if (offset % sizeof(uint64_t) != 0 || offset >= slots_.bytes().size()) return fail(EINVAL);
  thread_ = {};
  slot_at(slots_, offset).store(kIdle);
  watched_.erase(offset);
  if (enable) watched_[offset] = write_index;
  if (watched_.empty()) return {};
  try {
    thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  } catch (const std::system_error&) {
    watched_.erase(offset);
    return fail(ENOMEM);
  }
  return {};
}

// Errors are ignored, since a real store to a device reports none either.
void RelayThread::ring(uint64_t offset, uint64_t value) {
  constexpr uint32_t kFlush = 1;
  if (flush_) std::ignore = flush_->store(0, bytes_of(kFlush));
  std::ignore = doorbells_->store(offset, bytes_of(value));
}

bool RelayThread::pass_on() {
  bool rang = false;
  for (const auto& [offset, write_index] : watched_) {
    const std::atomic_ref slot = slot_at(slots_, offset);
    if (slot.load(std::memory_order_relaxed) == kIdle) continue;
    const uint64_t value = slot.exchange(kIdle);
    if (value == kIdle) continue;
    ring(offset, value);
    if (const uint64_t count = count_at(write_index); count > value + 1) ring(offset, count - 1);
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
