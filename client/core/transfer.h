// Lists of copies.
#pragma once

#include <functional>

#include "client/core/connection.h"

namespace devgate::library {

class Transfer {
 public:
  using Copy = std::function<Status()>;

  void add(Copy copy);
  // Returns one Copy that runs all the copies added so far. Later additions do not change it.
  Copy snapshot();

 private:
  std::mutex mutex_;
  std::vector<Copy> copies_;
};

}  // namespace devgate::library

// NOLINTNEXTLINE(readability-identifier-naming)
struct devgate_transfer : devgate::library::Object<devgate::library::Transfer> {};
