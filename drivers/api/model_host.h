// The services that the kernel gives a driver, as a model gets them. Models make no system calls.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "drivers/api/backend.h"

namespace devgate::drivers {

// Sparse, zero-filled memory that can also be mapped into a sandbox.
class DeviceMemory : public Interface {
 public:
  virtual int descriptor() const = 0;

  // The model's own view, always writable. A sandbox may be changing it at any moment.
  virtual std::span<uint64_t> words() = 0;

  // DMA from and to an address in the worker. EFAULT if those pages are gone.
  virtual SysResult<> dma_from_host(uint64_t offset, uint64_t host_address, uint64_t length) = 0;
  virtual SysResult<> dma_to_host(uint64_t offset, uint64_t host_address, uint64_t length) = 0;

  virtual void zero() = 0;
};

// Copies the next part of a transfer. `host` is that part's address range in the worker.
using CopyPiece = std::function<SysResult<>(Extent host)>;

// A reference to an eventfd, which lasts after the descriptor that named it is closed.
class InterruptLine : public Interface {
 public:
  // Adds one to the eventfd. It never blocks.
  virtual void signal() = 0;
  virtual int descriptor() const { return -1; }
};

class ModelHost : public Interface {
 public:
  // `mappable` is the most access that a mapping of the memory can get, even through mprotect.
  virtual SysResult<std::unique_ptr<DeviceMemory>> allocate(uint64_t size, Access mappable) = 0;

  // Fails with EBADF if `descriptor` is closed, and with EINVAL if it is not an eventfd.
  virtual SysResult<std::unique_ptr<InterruptLine>> eventfd_ctx_fdget(int descriptor) = 0;

  // What a file's pollers wait on. Its descriptor is for DriverFile::poll_descriptor.
  virtual SysResult<std::unique_ptr<InterruptLine>> make_wait_queue() { return fail(ENOSYS); }

  virtual SysResult<> copy_from_user(std::span<std::byte> to, uint64_t address) = 0;
  virtual SysResult<> copy_to_user(uint64_t address, std::span<const std::byte> from) = 0;

  // Fails with EINTR if a signal interrupts the sleep, or if this host cannot sleep.
  virtual SysResult<> msleep_interruptible(uint32_t /*milliseconds*/) { return fail(EINTR); }
  // Like msleep_interruptible, but also returns once `word` differs from `seen` and `wake_up_all`
  // has been called on it.
  virtual SysResult<> wait_event_interruptible(std::atomic<uint32_t>& /*word*/, uint32_t /*seen*/,
                                               uint32_t /*milliseconds*/) {
    return fail(EINTR);
  }
  virtual void wake_up_all(std::atomic<uint32_t>& /*word*/) {}

  // The process that is calling the driver.
  virtual uint64_t current_process() { return 0; }
  // Creates a descriptor for `memory` in the process that is calling the driver.
  virtual SysResult<int> fd_install(const DeviceMemory& /*memory*/) { return fail(EMFILE); }
  // Adds to the aligned word at `address`, as a device's atomic operation would.
  virtual SysResult<> atomic_add_user(uint64_t /*address*/, uint64_t /*amount*/) {
    return fail(EFAULT);
  }
};

template <class T>
SysResult<T> copy_in(ModelHost& host, uint64_t address) {
  T value{};
  TRY(host.copy_from_user(std::as_writable_bytes(std::span(&value, 1)), address));
  return value;
}

template <class T>
SysResult<> copy_out(ModelHost& host, uint64_t address, const T& value) {
  return host.copy_to_user(address, std::as_bytes(std::span(&value, 1)));
}

// A real driver walks the whole range. This tests only the two ends, to keep a huge buffer cheap.
inline bool host_range_is_mapped(ModelHost& host, uint64_t address, uint64_t size) {
  const auto range = Extent::of(address, size);
  return range && !range->empty() && copy_in<std::byte>(host, range->start) &&
         copy_in<std::byte>(host, range->end - 1);
}

}  // namespace devgate::drivers
