// The counters at the start of BAR0, by which a test sees what reached the model.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "drivers/tpu/model_registers.h"

namespace devgate::tpu {

class Journal {
 public:
  // Counting starts before anything is mapped, so the memory that shows it comes later.
  void show_in(std::span<uint64_t> words) {
    shown_ = words;
    for (size_t index = 0; index < values_.size(); ++index) publish(index);
  }

  void set(uint64_t offset, uint64_t value) {
    values_.at(offset / sizeof(uint64_t)) = value;
    publish(offset / sizeof(uint64_t));
  }

  void count(uint64_t offset) { set(offset, values_.at(offset / sizeof(uint64_t)) + 1); }

 private:
  void publish(size_t index) {
    if (!shown_.empty()) std::atomic_ref(shown_[index]).store(values_.at(index));
  }

  std::array<uint64_t, journal::kSize / sizeof(uint64_t)> values_{};
  std::span<uint64_t> shown_;
};

}  // namespace devgate::tpu
