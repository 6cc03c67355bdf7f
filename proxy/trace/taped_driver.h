// Driver wrappers whose replies go through the current ReplyLog. With none, they only forward.
#pragma once

#include <functional>
#include <memory>

#include "proxy/gate/executor.h"

namespace devgate::trace {

// `profile` must outlive the result. A null backend gives null.
std::unique_ptr<Backend> taped(std::unique_ptr<Backend> backend, const Profile& profile,
                               const Device& device);
std::shared_ptr<Executor> taped(std::shared_ptr<Executor> executor, const Profile& profile,
                                std::function<void()> ended);

}  // namespace devgate::trace
