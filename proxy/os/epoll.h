#pragma once

#include <sys/epoll.h>

#include <chrono>
#include <cstdint>
#include <span>

#include "proxy/os/fd.h"

namespace devgate::os {

// For an instance that may be another process's.
inline SysResult<> control_epoll(int epoll, int operation, int descriptor, epoll_event event) {
  TRY(sys(::epoll_ctl(epoll, operation, descriptor, &event)));
  return {};
}

// An epoll instance. It holds no reference to the files that it watches.
class Epoll {
 public:
  static SysResult<Epoll> make() { return Epoll(TRY(sys_fd(::epoll_create1(EPOLL_CLOEXEC)))); }

  int get() const { return epoll_.get(); }

  // Hang-ups are always reported, whatever `events` holds.
  SysResult<> add(int descriptor, uint32_t events, uint64_t key) const {
    return control_epoll(get(), EPOLL_CTL_ADD, descriptor, {events, {.u64 = key}});
  }

  void remove(int descriptor) const { ::epoll_ctl(get(), EPOLL_CTL_DEL, descriptor, nullptr); }

  std::span<const epoll_event> wait(std::span<epoll_event> room,
                                    std::chrono::milliseconds timeout) const {
    const int count = ::epoll_wait(get(), room.data(), static_cast<int>(room.size()),
                                   static_cast<int>(timeout.count()));
    return room.first(count < 0 ? 0 : static_cast<size_t>(count));
  }

 private:
  explicit Epoll(UniqueFd epoll) : epoll_(std::move(epoll)) {}
  UniqueFd epoll_;
};

}  // namespace devgate::os
