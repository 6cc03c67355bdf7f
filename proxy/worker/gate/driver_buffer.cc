#include "proxy/worker/gate/driver_buffer.h"

#include <mutex>

#include "policy/profile/struct.h"
#include "proxy/os/files.h"

namespace devgate::gate {
namespace {

// A pool of mappings that fit any buffer. They are reused, since making one takes several system
// calls.
class Pool {
 public:
  SysResult<os::Mapping> take() {
    if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
      os::Mapping mapping = std::move(idle_.back());
      idle_.pop_back();
      return mapping;
    }
    os::Mapping mapping =
        TRY(os::Mapping::anonymous(policy::kMaxArgumentBytes + kPageSize, kReadWrite));
    // A page of an empty file faults with SIGBUS, which a model's copies turn into EFAULT too.
    const os::UniqueFd nothing = TRY(os::make_memfd("devgate-guard-page", 0));
    TRY(mapping.overlay({policy::kMaxArgumentBytes, policy::kMaxArgumentBytes + kPageSize},
                        nothing.get(), 0, kReadWrite));
    return mapping;
  }

  void put(os::Mapping mapping) {
    constexpr size_t kMaxIdle = 16;
    const std::scoped_lock lock(mutex_);
    if (idle_.size() < kMaxIdle) idle_.push_back(std::move(mapping));
  }

 private:
  std::mutex mutex_;
  std::vector<os::Mapping> idle_;
};

Pool& pool() {
  static Pool instance;
  return instance;
}

}  // namespace

SysResult<DriverBuffer> DriverBuffer::make(size_t size, bool guard_page) {
  DriverBuffer buffer;
  if (guard_page) {
    if (size > policy::kMaxArgumentBytes) return fail(E2BIG);
    os::Mapping mapping = TRY(pool().take());
    buffer.bytes_ = mapping.bytes().first(policy::kMaxArgumentBytes).last(size);
    buffer.guarded_ = std::move(mapping);
  } else {
    buffer.heap_.resize(std::max<size_t>(size, 1));
    buffer.bytes_ = std::span(buffer.heap_).first(size);
  }
  return buffer;
}

DriverBuffer::~DriverBuffer() {
  if (guarded_ && !guarded_->bytes().empty()) pool().put(std::move(*guarded_));
}

}  // namespace devgate::gate
