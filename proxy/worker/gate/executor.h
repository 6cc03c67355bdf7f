// An executor, as the gate uses it. Its files are DriverFiles like any other.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "drivers/api/driver_process.h"
#include "policy/profile/profile.h"
#include "proxy/worker/gate/request.h"

namespace devgate::gate {

class Executor : public drivers::DriverProcess {
 public:
  explicit Executor(pid_t client) : client_(client) {}

  pid_t client() const { return client_; }

  virtual bool has_exited() const = 0;
  // Ends the executor. Returns true if it exited within `limit`, which frees all its driver state.
  virtual bool end(std::chrono::seconds limit) = 0;

 private:
  pid_t client_;
};

using MakeExecutor = std::function<SysResult<std::shared_ptr<Executor>>(
    const policy::Profile&, const ClientLiveness& client)>;

}  // namespace devgate::gate
