// Quotas. A Charge gives its share back when it goes away.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <string>
#include <utility>

#include "policy/rule.h"

namespace devgate {

class Charge {
 public:
  Charge() = default;
  // `total`, if there is one, adds up several meters for others to read.
  Charge(std::atomic<uint64_t>& used, uint64_t amount, uint64_t* total = nullptr)
      : used_(&used), total_(total), amount_(amount) {
    if (total_ != nullptr) std::atomic_ref(*total_).fetch_add(amount_);
  }
  Charge(Charge&& other) noexcept
      : used_(other.used_), total_(other.total_), amount_(std::exchange(other.amount_, 0)) {}
  Charge& operator=(Charge&& other) noexcept {
    std::swap(used_, other.used_);
    std::swap(total_, other.total_);
    std::swap(amount_, other.amount_);
    return *this;
  }
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge() { refund(amount_); }

  void refund(uint64_t part) {
    part = std::min(part, amount_);
    if (part == 0) return;
    amount_ -= part;
    used_->fetch_sub(part);
    if (total_ != nullptr) std::atomic_ref(*total_).fetch_sub(part);
  }

 private:
  std::atomic<uint64_t>* used_ = nullptr;
  uint64_t* total_ = nullptr;
  uint64_t amount_ = 0;
};

class Meter {
 public:
  Meter(uint64_t limit, Rule rule, uint64_t* total = nullptr)
      : limit_(limit), rule_(rule), total_(total) {}

  Checked<Charge> take(uint64_t amount) {
    uint64_t used = used_.load();
    while (amount <= limit_ - used) {
      if (used_.compare_exchange_weak(used, used + amount)) return Charge(used_, amount, total_);
    }
    return refuse(rule_, "wanted=" + std::to_string(amount) + " used=" + std::to_string(used) +
                             " limit=" + std::to_string(limit_));
  }

  uint64_t left() const { return limit_ - used_.load(); }

 private:
  uint64_t limit_;
  Rule rule_;
  uint64_t* total_;
  std::atomic<uint64_t> used_ = 0;
};

}  // namespace devgate
