// Driver wrappers whose replies go through the current ReplyLog. With none, they only forward.
#pragma once

#include <functional>
#include <memory>

#include "proxy/worker/gate/executor.h"

namespace devgate::trace {

// `profile` must outlive the result. A null backend gives null.
std::unique_ptr<drivers::Backend> with_reply_log(std::unique_ptr<drivers::Backend> backend,
                                                 const policy::Profile& profile,
                                                 const drivers::Device& device);
std::shared_ptr<gate::Executor> with_reply_log(std::shared_ptr<gate::Executor> executor,
                                               const policy::Profile& profile,
                                               std::function<void()> ended);

}  // namespace devgate::trace
