#pragma once

#include <stop_token>
#include <thread>

#include "tools/common/admin.h"

namespace devgate::common {

// While this object lives, it says on standard error what is being done to the devices that `specs`
// could mean. It is silent for the first second, which is longer than most calls take.
class Progress {
 public:
  Progress(Admin& admin, Lines specs);

 private:
  std::jthread thread_;
};

Lines inventory_names(const broker::SandboxState& sandbox);

}  // namespace devgate::common
