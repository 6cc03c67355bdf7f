// Executors as processes, which their worker reaches over a link.
#pragma once

#include <functional>

#include "proxy/worker/gate/executor.h"

namespace devgate::executor {

// Returns a new executor's control socket.
using StartExecutor = std::function<SysResult<os::UniqueFd>()>;

gate::MakeExecutor remote_executors(StartExecutor start);

}  // namespace devgate::executor
