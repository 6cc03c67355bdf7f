// A jailed worker can neither fork nor exec. So before it loads its filter, it forks a server,
// which forks one executor for each request. The requests carry no data.
#pragma once

#include <functional>
#include <memory>

#include "drivers/api/backend.h"
#include "proxy/os/fd.h"

namespace devgate::executor {

class ForkServer {
 public:
  // Runs first in each executor, to confine it and make its backend.
  using SetUp = std::function<Result<std::unique_ptr<drivers::Backend>>()>;

  // Call it from the main thread, before there is another. Of the caller's descriptors, the new
  // processes keep only `exit_pipe`. They are killed when the caller dies.
  static SysResult<std::unique_ptr<ForkServer>> start(int exit_pipe, const SetUp& set_up);

  explicit ForkServer(os::UniqueFd channel) : channel_(std::move(channel)) {}

  // Returns the new executor's control socket.
  SysResult<os::UniqueFd> start_executor() const;

 private:
  os::UniqueFd channel_;
};

}  // namespace devgate::executor
