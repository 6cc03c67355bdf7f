// Quota accounting. A Charge refunds its amount when it is destroyed.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "policy/base/rule.h"

namespace devgate {

class Charge {
 public:
  Charge() = default;
  // `total` is optional. It sums several meters, so that others can read their combined usage.
  Charge(std::atomic<uint64_t>& used, uint64_t amount, uint64_t* total = nullptr)
      : used_(&used), total_(total), amount_(amount) {
    if (total_ != nullptr) std::atomic_ref(*total_).fetch_add(amount_);
  }
  Charge(Charge&& other) noexcept
      : used_(other.used_),
        total_(other.total_),
        amount_(std::exchange(other.amount_, 0)),
        token_(std::move(other.token_)) {}
  Charge& operator=(Charge&& other) noexcept {
    std::swap(used_, other.used_);
    std::swap(total_, other.total_);
    std::swap(amount_, other.amount_);
    std::swap(token_, other.token_);
    return *this;
  }
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge() { refund(amount_); }

  // The token is released with the charge, so its owner can tell when the charge has ended.
  void carry(std::shared_ptr<const void> token) { token_ = std::move(token); }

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
  std::shared_ptr<const void> token_;
};

// Counts what is in use. Each call of `take` supplies the limit.
class Usage {
 public:
  explicit Usage(Rule rule, uint64_t* total = nullptr) : rule_(rule), total_(total) {}

  // A limit may have been lowered below what is in use.
  Checked<Charge> take(uint64_t amount, uint64_t limit) {
    uint64_t used = used_.load();
    while (amount <= limit - std::min(used, limit)) {
      if (used_.compare_exchange_weak(used, used + amount)) return Charge(used_, amount, total_);
    }
    return refuse(rule_, "wanted=" + std::to_string(amount) + " used=" + std::to_string(used) +
                             " limit=" + std::to_string(limit));
  }

  uint64_t used() const { return used_.load(); }

 private:
  Rule rule_;
  uint64_t* total_;
  std::atomic<uint64_t> used_ = 0;
};

// A Usage that stores its limit. Call `set_limit` only under a lock that excludes every `take`.
class Meter {
 public:
  Meter(uint64_t limit, Rule rule) : limit_(limit), usage_(rule) {}

  Checked<Charge> take(uint64_t amount) { return usage_.take(amount, limit_); }
  uint64_t left() const { return limit_ - std::min(usage_.used(), limit_); }
  void set_limit(uint64_t limit) { limit_ = limit; }

 private:
  uint64_t limit_;
  Usage usage_;
};

}  // namespace devgate
