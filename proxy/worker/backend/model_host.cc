#include <linux/futex.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <limits>

#include "policy/base/cast.h"
#include "proxy/os/files.h"
#include "proxy/os/mapping.h"
#include "proxy/os/waiting.h"
#include "proxy/worker/backend/backends.h"

namespace devgate::backend {
namespace {

SysResult<> whole(SysResult<size_t> moved, uint64_t length) {
  if (!moved || *moved != length) return fail(EFAULT);
  return {};
}

class MemfdMemory final : public drivers::DeviceMemory {
 public:
  MemfdMemory(os::UniqueFd memfd, os::Mapping view)
      : memfd_(std::move(memfd)), view_(std::move(view)) {}

  int descriptor() const override { return memfd_.get(); }

  std::span<uint64_t> words() override {
    return {pointer_to<uint64_t>(view_.address()), view_.bytes().size() / sizeof(uint64_t)};
  }

  // The kernel does the copy, so host pages that a sandbox has truncated give an error, no signal.
  SysResult<> dma_from_host(uint64_t offset, uint64_t host_address, uint64_t length) override {
    return whole(os::write_at(memfd_.get(), offset, {pointer_to<std::byte>(host_address), length}),
                 length);
  }

  SysResult<> dma_to_host(uint64_t offset, uint64_t host_address, uint64_t length) override {
    return whole(os::read_at(memfd_.get(), offset, {pointer_to<std::byte>(host_address), length}),
                 length);
  }

  void zero() override {
    if (::madvise(view_.bytes().data(), view_.bytes().size(), MADV_REMOVE) != 0) {
      std::ranges::fill(view_.bytes(), std::byte{0});
    }
  }

 private:
  os::UniqueFd memfd_;
  os::Mapping view_;
};

class EventfdLine final : public drivers::InterruptLine {
 public:
  explicit EventfdLine(os::UniqueFd eventfd) : eventfd_(std::move(eventfd)) {}

  // A write to a full counter would sleep. The sandbox can still race this, and stall its own
  // model.
  void signal() override {
    pollfd room{eventfd_.get(), POLLOUT, 0};
    if (::poll(&room, 1, 0) == 1) ::eventfd_write(eventfd_.get(), 1);
  }

  int descriptor() const override { return eventfd_.get(); }

 private:
  os::UniqueFd eventfd_;
};

class SystemModelHost final : public drivers::ModelHost {
 public:
  SysResult<std::unique_ptr<drivers::DeviceMemory>> allocate(uint64_t size,
                                                             Access mappable) override {
    os::UniqueFd memfd = TRY(os::make_memfd("devgate-model", size));
    os::Mapping view = TRY(os::Mapping::shared(memfd.get(), 0, size, kReadWrite));
    if (!mappable.write) TRY(sys(::fcntl(memfd.get(), F_ADD_SEALS, F_SEAL_FUTURE_WRITE)));
    return std::make_unique<MemfdMemory>(std::move(memfd), std::move(view));
  }

  // The frontend that borrowed the descriptor has checked its type.
  SysResult<std::unique_ptr<drivers::InterruptLine>> eventfd_ctx_fdget(int descriptor) override {
    os::UniqueFd copy = TRY(os::duplicate(descriptor));
    return std::make_unique<EventfdLine>(std::move(copy));
  }

  SysResult<std::unique_ptr<drivers::InterruptLine>> make_wait_queue() override {
    os::UniqueFd eventfd = TRY(os::make_eventfd());
    return std::make_unique<EventfdLine>(std::move(eventfd));
  }

  // The address may be that of DMA memory, which a sandbox can truncate.
  SysResult<> copy_from_user(std::span<std::byte> to, uint64_t address) override {
    if (address == 0 || !os::guarded_read({pointer_to<std::byte>(address), to.size()}, to)) {
      return fail(EFAULT);
    }
    return {};
  }

  SysResult<> copy_to_user(uint64_t address, std::span<const std::byte> from) override {
    if (address == 0 || !os::guarded_write({pointer_to<std::byte>(address), from.size()}, from)) {
      return fail(EFAULT);
    }
    return {};
  }

  SysResult<> msleep_interruptible(uint32_t milliseconds) override {
    TRY(sys(::poll(nullptr, 0, static_cast<int>(milliseconds))));
    return {};
  }

  // With a timeout, a handled signal ends the sleep even under SA_RESTART.
  SysResult<> wait_event_interruptible(std::atomic<uint32_t>& word, uint32_t seen,
                                       uint32_t milliseconds) override {
    const timespec timeout{milliseconds / 1000, milliseconds % 1000 * 1'000'000L};
    if (::syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, seen, &timeout) != 0 && errno == EINTR) {
      return fail(EINTR);
    }
    return {};
  }

  void wake_up_all(std::atomic<uint32_t>& word) override {
    ::syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, std::numeric_limits<int>::max());
  }

  uint64_t current_process() override { return static_cast<uint64_t>(::getpid()); }

  SysResult<int> fd_install(const drivers::DeviceMemory& memory) override {
    return TRY(os::duplicate(memory.descriptor())).release();
  }

  SysResult<> atomic_add_user(uint64_t address, uint64_t amount) override {
    if (address == 0 || address % sizeof(uint64_t) != 0 ||
        !os::guarded_add(*pointer_to<uint64_t>(address), amount)) {
      return fail(EFAULT);
    }
    return {};
  }
};

}  // namespace

std::unique_ptr<drivers::ModelHost> make_model_host() {
  return std::make_unique<SystemModelHost>();
}

}  // namespace devgate::backend
