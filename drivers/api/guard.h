// A guard makes a family's checks that depend on earlier requests. Each granted device has its own
// guard, unless the guard `serves_all`.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <utility>

#include "drivers/api/backend.h"
#include "drivers/api/device.h"
#include "policy/base/rule.h"
#include "policy/profile/ioctl.h"

namespace devgate::policy {
struct Quota;
}

namespace devgate::drivers {

// Work that a guard has approved. The gate runs it at once, or not at all.
using Action = std::function<SysResult<>()>;

// The services that the gate offers a guard during one request.
class RequestServices : public Interface {
 public:
  // The argument as the caller gave it.
  virtual std::span<const std::byte> given() const = 0;
  // The gate's copy of the buffer that the field at `offset` points to. Empty for a null pointer.
  virtual std::span<std::byte> nested(size_t offset) = 0;
  // The device whose file the argument names. Null if it names none.
  virtual const Device* named_device() const = 0;
  // The device file that the argument names. Null if it names none.
  virtual DriverFile* named_file() const = 0;
  // If the call succeeds, the named file stays open as long as the file that the call was made on.
  virtual void keep_named_file_open() = 0;
  // The caller's pid as the sandbox sees it, or 0 if that is unknown.
  virtual pid_t inner_pid() = 0;
  // Shares the caller's memory for the driver to pin. It counts towards the quotas while held.
  virtual Checked<DmaMemory> share(Extent addresses, Access access) = 0;
  // Charges the same quotas as `share`, for memory that is not the caller's.
  virtual Checked<std::shared_ptr<const void>> charge_pinned(uint64_t bytes) = 0;
  // Runs `action` instead of forwarding the request. The caller gets the argument as it leaves it.
  virtual void run_instead(Action action) = 0;
  // `callback` runs if the call succeeds, before the caller gets the reply. It is kept until the
  // call is over.
  virtual void on_success(std::function<void()> callback) = 0;
};

// A request that has passed the policy's tables.
struct GuardedIoctl {
  const policy::Ioctl& ioctl;
  DriverFile& file;
  std::span<std::byte> argument;        // the gate's copy, as the driver gets or leaves it
  RequestServices* services = nullptr;  // valid only during `admit`
};

// A guard sees one of these values in place of each address of a BufferArray. It may change
// kNoBuffer to kBufferOfZeros.
inline constexpr uint64_t kNoBuffer = 0;
inline constexpr uint64_t kCallersBuffer = 1;
inline constexpr uint64_t kBufferOfZeros = 2;

// A load or store in a region whose `io` is "guard".
struct GuardedAccess {
  DriverFile& file;
  uint64_t offset = 0;
  std::span<std::byte> data;  // the gate's copy
  bool write = false;
};

enum class Disposition : uint8_t {
  kForward,
  kAnswered,         // the request succeeds without reaching the driver
  kForwardUnlocked,  // other requests are checked meanwhile, and `succeeded` is not called
};

class Guard : public Interface {
 public:
  // The gate calls this first. `backend` and `device` outlive the guard, which may read the device
  // to check a request.
  virtual void attach(Backend& /*backend*/, const Device& /*device*/) {}

  // The worker calls this next, if the device has a `memory_attribute`. `report` takes bytes in
  // use.
  virtual void report_memory_to(const Device& /*device*/,
                                const std::function<void(uint64_t)>& /*report*/) {}

  // Whether one guard serves all of a sandbox's devices of its profile, because they share a node.
  virtual bool serves_all() const { return false; }

  virtual bool watches(const policy::Ioctl& ioctl) const = 0;

  // The gate holds this lock for every method below, and from a verdict until it has been acted on.
  std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

  // The gate calls this before each `admit`, with the quota that applies to that request.
  void use_quota(const policy::Quota& quota) {
    if (std::exchange(quota_, &quota) != &quota) set_quota(quota);
  }
  virtual Checked<Disposition> admit(const GuardedIoctl& call) = 0;
  virtual void succeeded(const GuardedIoctl& /*call*/) {}

  virtual Checked<Action> admit_access(const GuardedAccess& /*access*/) {
    return refuse(rules::kNotAllowed, "the guard serves no region");
  }

  // Returns the driver's offset of the first page. If `direct`, the pages can never be revoked.
  virtual Checked<uint64_t> admit_mapping(DriverFile& /*file*/, Extent /*offsets*/,
                                          bool /*direct*/) {
    return refuse(rules::kNotAllowed, "the guard serves no region");
  }

  // Returns the pages that back a region whose `io` is "lent". They are never the file's own pages.
  virtual Checked<Pages> backing_pages(DriverFile& /*file*/, size_t /*region*/, Extent /*offsets*/,
                                       Access /*access*/) {
    return refuse(rules::kNotAllowed, "the guard serves no region");
  }

  // An executor has exited, and the driver has freed all that it kept for that process.
  virtual void ended(const DriverProcess& /*process*/) {}

  // The gate is about to close this file.
  virtual void closing(DriverFile& /*file*/) {}

  // If the period is not zero, the sandbox ends and the device is quarantined when a check fails.
  virtual std::chrono::seconds health_period() const { return {}; }
  virtual Checked<> check_health() { return {}; }

  // The owner of a single-owner device has closed its last writable file.
  virtual void owner_released() {}

 private:
  virtual void set_quota(const policy::Quota& /*quota*/) {}

  std::mutex mutex_;
  const policy::Quota* quota_ = nullptr;
};

}  // namespace devgate::drivers
