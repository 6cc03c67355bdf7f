// A jailed worker can neither fork nor exec. So it leaves a copy of itself behind before it takes
// its filter, which reads nothing but "one more", and forks an executor each time.
#pragma once

#include <functional>
#include <memory>

#include "drivers/backend.h"
#include "proxy/os/fd.h"

namespace devgate::executor {

class Nursery {
 public:
  // The first thing that each executor does: it confines itself, and makes its drivers.
  using SetUp = std::function<Result<std::unique_ptr<Backend>>()>;

  // Call it from the main thread, before there is another. Of the caller's descriptors, the new
  // processes keep `lifeline` alone. They are killed when the caller dies.
  static SysResult<std::unique_ptr<Nursery>> start(int lifeline, const SetUp& set_up);

  explicit Nursery(UniqueFd channel) : channel_(std::move(channel)) {}

  // Gives the new executor's control socket.
  SysResult<UniqueFd> start_executor() const;

 private:
  UniqueFd channel_;
};

}  // namespace devgate::executor
