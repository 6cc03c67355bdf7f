// A jailed worker can neither fork nor exec. So before it loads its filter, it forks a server,
// which forks one executor for each request. The requests carry no data.
#pragma once

#include <functional>
#include <memory>

#include "drivers/backend.h"
#include "proxy/os/fd.h"

namespace devgate::executor {

class Nursery {
 public:
  // Runs first in each executor, to confine it and make its backend.
  using SetUp = std::function<Result<std::unique_ptr<Backend>>()>;

  // Call it from the main thread, before there is another. Of the caller's descriptors, the new
  // processes keep only `exit_pipe`. They are killed when the caller dies.
  static SysResult<std::unique_ptr<Nursery>> start(int lifeline, const SetUp& set_up);

  explicit Nursery(UniqueFd channel) : channel_(std::move(channel)) {}

  // Returns the new executor's control socket.
  SysResult<UniqueFd> start_executor() const;

 private:
  UniqueFd channel_;
};

}  // namespace devgate::executor
