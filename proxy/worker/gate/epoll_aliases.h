// Puts a driver's file in a program's own epoll set, so that the kernel reports the driver's events
// itself. The set holds no reference to the file, and lets the program do nothing else with it.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <mutex>

#include "proxy/os/epoll.h"
#include "proxy/os/files.h"
#include "proxy/worker/gate/meter.h"

namespace devgate::gate {

// A set tells the copies of one file apart by their numbers. So each of the program's numbers gets
// one of the worker's, for as long as a set may have it. All but one are duplicates, and are
// charged.
class EpollAliases {
 public:
  SysResult<> control(int epoll, int operation, int descriptor, int programs_number,
                      epoll_event event, const std::function<Checked<Charge>()>& take_descriptor) {
    const std::scoped_lock lock(mutex_);
    if (!aliases_.contains(programs_number)) {
      Alias added;
      if (std::ranges::any_of(aliases_, [](const auto& other) { return !other.second.copy; })) {
        auto charge = take_descriptor();
        if (!charge) return fail(ENOSPC);
        added = {TRY(os::duplicate(descriptor)), std::move(*charge)};
      }
      aliases_.emplace(programs_number, std::move(added));
    }
    Alias& alias = aliases_.at(programs_number);
    const SysResult<> done =
        os::control_epoll(epoll, operation, alias.copy ? alias.copy.get() : descriptor, event);
    if (done && operation == EPOLL_CTL_ADD) ++alias.sets;
    if (done && operation == EPOLL_CTL_DEL) --alias.sets;
    if (alias.sets <= 0) aliases_.erase(programs_number);
    return done;
  }

  void clear() { aliases_.clear(); }

 private:
  struct Alias {
    os::UniqueFd copy;
    Charge charge;
    int64_t sets = 0;
  };

  std::mutex mutex_;
  std::map<int, Alias> aliases_;
};

}  // namespace devgate::gate
