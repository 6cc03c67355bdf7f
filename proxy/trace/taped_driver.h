// Drivers whose answers go through the current tape. With none, they only pass calls on.
#pragma once

#include <functional>
#include <memory>

#include "proxy/gate/executor.h"

namespace devgate::trace {

// `profile` outlives the result. Null stays null.
std::unique_ptr<Backend> taped(std::unique_ptr<Backend> backend, const Profile& profile,
                               const Device& device);
std::shared_ptr<Executor> taped(std::shared_ptr<Executor> executor, const Profile& profile,
                                std::function<void()> ended);

}  // namespace devgate::trace
