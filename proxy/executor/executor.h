// An executor, as its worker uses it. Its files are DriverFiles like any other.
#pragma once

#include <memory>

#include "drivers/device.h"
#include "drivers/driver_process.h"
#include "policy/profile.h"
#include "proxy/executor/link.h"

namespace devgate {

class Executor final : public DriverProcess, public std::enable_shared_from_this<Executor> {
 public:
  Executor(const Profile& profile, UniqueFd control, pid_t client)
      : profile_(profile),
        link_(std::make_shared<executor::Link>(std::move(control))),
        client_(client) {}

  const Profile& profile() const { return profile_; }
  const std::shared_ptr<executor::Link>& link() const { return link_; }
  pid_t client() const { return client_; }

  SysResult<std::unique_ptr<DriverFile>> open(const DeviceNode& node, Access access);

  SysResult<DmaMemory> reach(DmaMemory memory, Access access) override;
  SysResult<std::unique_ptr<LentMemory>> take_memory(int number) override;
  SysResult<std::unique_ptr<LentMemory>> make_memory(uint64_t size) override;
  SysResult<std::unique_ptr<Relay>> relay(DriverFile& file, Extent doorbells,
                                          uint64_t flush) override;

 private:
  const Profile& profile_;
  std::shared_ptr<executor::Link> link_;
  pid_t client_;
};

}  // namespace devgate
