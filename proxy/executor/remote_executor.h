// Executors as processes, which their worker reaches over a link.
#pragma once

#include <functional>

#include "proxy/gate/executor.h"

namespace devgate {

// Returns a new executor's control socket.
using StartExecutor = std::function<SysResult<UniqueFd>()>;

MakeExecutor remote_executors(StartExecutor start);

}  // namespace devgate
