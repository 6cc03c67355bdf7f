// An executor, as the gate uses it. Its files are DriverFiles like any other.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "drivers/device.h"
#include "drivers/driver_process.h"
#include "policy/profile.h"
#include "proxy/gate/request.h"

namespace devgate {

class Executor : public DriverProcess {
 public:
  explicit Executor(pid_t client) : client_(client) {}

  pid_t client() const { return client_; }

  virtual SysResult<std::unique_ptr<DriverFile>> open(const DeviceNode& node, Access access) = 0;

  virtual bool has_exited() const = 0;
  // Ends the executor. Returns true if it exited within `limit`, which frees all its driver state.
  virtual bool end(std::chrono::seconds limit) = 0;

 private:
  pid_t client_;
};

using MakeExecutor =
    std::function<SysResult<std::shared_ptr<Executor>>(const Profile&, const Presence& client)>;

}  // namespace devgate
