// Drivers with no device: each call succeeds, and does nothing. A ReplyLog supplies the replies.
#pragma once

#include <memory>

#include "proxy/gate/executor.h"

namespace devgate::trace {

std::unique_ptr<Backend> make_blank_backend();
std::shared_ptr<Executor> make_blank_executor(pid_t client);

}  // namespace devgate::trace
