// Drivers with no device: each call succeeds, and does nothing. A ReplyLog supplies the replies.
#pragma once

#include <memory>

#include "proxy/worker/gate/executor.h"

namespace devgate::trace {

std::unique_ptr<drivers::Backend> make_null_backend();
std::shared_ptr<gate::Executor> make_null_executor(pid_t client);

}  // namespace devgate::trace
