// The counters at the start of BAR0, by which a test sees what reached the model.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>

#include "drivers/tpu/model/model_registers.h"

namespace devgate::drivers::tpu {

// The journal has its own lock, so that counting never waits for a reset.
class Journal {
 public:
  // Counting starts before anything is mapped, so the memory that shows it comes later.
  void show_in(std::span<uint64_t> words) {
    const std::scoped_lock lock(mutex_);
    shown_ = words;
    for (size_t index = 0; index < values_.size(); ++index) publish(index);
  }

  void set(uint64_t offset, uint64_t value) {
    const std::scoped_lock lock(mutex_);
    values_.at(offset / sizeof(uint64_t)) = value;
    publish(offset / sizeof(uint64_t));
  }

  void count(uint64_t offset) {
    const std::scoped_lock lock(mutex_);
    ++values_.at(offset / sizeof(uint64_t));
    publish(offset / sizeof(uint64_t));
  }

 private:
  void publish(size_t index) {
    if (!shown_.empty()) std::atomic_ref(shown_[index]).store(values_.at(index));
  }

  std::mutex mutex_;
  std::array<uint64_t, journal::kSize / sizeof(uint64_t)> values_{};
  std::span<uint64_t> shown_;
};

}  // namespace devgate::drivers::tpu
