// Puts a driver's file in a program's own epoll set, so that the kernel reports the driver's events
// itself. The set holds no reference to the file, and lets the program do nothing else with it.
#pragma once

#include <map>
#include <mutex>

#include "proxy/os/epoll.h"
#include "proxy/os/files.h"

namespace devgate::gate {

// A set tells the copies of one file apart by their numbers. So each of the program's numbers gets
// a duplicate in the worker, for as long as a set may have it.
class EpollAliases {
 public:
  SysResult<> control(int epoll, int operation, int descriptor, int programs_number,
                      epoll_event event) {
    constexpr size_t kMaxAliases = 32;
    const std::scoped_lock lock(mutex_);
    if (!aliases_.contains(programs_number)) {
      if (aliases_.size() == kMaxAliases) return fail(ENOSPC);
      aliases_[programs_number] = {TRY(os::duplicate(descriptor)), 0};
    }
    Alias& alias = aliases_.at(programs_number);
    const SysResult<> done = os::control_epoll(epoll, operation, alias.descriptor.get(), event);
    if (done && operation == EPOLL_CTL_ADD) ++alias.sets;
    if (done && operation == EPOLL_CTL_DEL) --alias.sets;
    if (alias.sets <= 0) aliases_.erase(programs_number);
    return done;
  }

  void clear() { aliases_.clear(); }

 private:
  struct Alias {
    os::UniqueFd descriptor;
    int64_t sets = 0;
  };

  std::mutex mutex_;
  std::map<int, Alias> aliases_;
};

}  // namespace devgate::gate
