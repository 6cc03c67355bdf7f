// A family's checks that need memory of earlier requests. Each granted device has its own,
// unless one `serves_all`.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <utility>

#include "drivers/backend.h"
#include "drivers/device.h"
#include "policy/ioctl.h"
#include "policy/rule.h"

namespace devgate {

struct Quota;

// What a guard has agreed to do. It is run at once, or not at all.
using Action = std::function<SysResult<>()>;

// What else a guard can ask of the gate about one request.
class RequestServices : public Interface {
 public:
  // The argument as the caller gave it.
  virtual std::span<const std::byte> given() const = 0;
  // The gate's copy of the buffer that the field at `offset` points to. Empty for a null pointer.
  virtual std::span<std::byte> nested(size_t offset) = 0;
  // The device whose file the argument names. Null if it names none.
  virtual const Device* named_device() const = 0;
  // That file. Null if there is none.
  virtual DriverFile* named_file() const = 0;
  // If the call succeeds, that file stays open as long as the one that the call is made on.
  virtual void keep_named_file_open() = 0;
  // The caller's pid as the sandbox sees it, or 0 if that is unknown.
  virtual pid_t inner_pid() = 0;
  // The caller's memory, for the driver to pin. It counts towards the quotas while it is held.
  virtual Checked<DmaMemory> share(Extent addresses, Access access) = 0;
  // The same, for memory that is not the caller's.
  virtual Checked<std::shared_ptr<const void>> charge_pinned(uint64_t bytes) = 0;
  // The guard makes the driver's calls itself. The caller gets the argument as `action` leaves it.
  virtual void carry_out(Action action) = 0;
  // Runs if the call succeeds, before the caller gets the answer. It is kept until the call is
  // over.
  virtual void on_success(std::function<void()> callback) = 0;
};

// A request that has passed the policy's tables.
struct GuardedIoctl {
  const Ioctl& ioctl;
  DriverFile& file;
  std::span<std::byte> argument;        // the gate's copy, as the driver gets or leaves it
  RequestServices* services = nullptr;  // during `admit`
};

// What a guard finds in place of each address of a BufferArray. It may change "none" to "zeros".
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

enum class Ruling : uint8_t {
  kForward,
  kAnswered,         // it succeeds, and the driver never sees it
  kForwardUnlocked,  // other requests are judged meanwhile, and `succeeded` is not called
};

class Guard : public Interface {
 public:
  // Before all else. Both outlive the guard. It may read the device to judge a request.
  virtual void attach(Backend& /*backend*/, const Device& /*device*/) {}

  // Whether it is attached to all of a sandbox's devices of its profile, since they share a node.
  virtual bool serves_all() const { return false; }

  virtual bool watches(const Ioctl& ioctl) const = 0;

  // The gate holds this for all that follows, and from a verdict through what comes of it.
  std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

  // Before each `admit`, with the quota that this request is to be judged by.
  void judge_by(const Quota& quota) {
    if (std::exchange(quota_, &quota) != &quota) set_quota(quota);
  }
  virtual Checked<Ruling> admit(const GuardedIoctl& call) = 0;
  virtual void succeeded(const GuardedIoctl& /*call*/) {}

  virtual Checked<Action> admit_access(const GuardedAccess& /*access*/) {
    return refuse(rules::kNotAllowed, "the guard serves no region");
  }

  // Gives the driver's offset of the first page. If `direct`, the sandbox gets the pages for good.
  virtual Checked<uint64_t> admit_mapping(DriverFile& /*file*/, Extent /*offsets*/,
                                          bool /*direct*/) {
    return refuse(rules::kNotAllowed, "the guard serves no region");
  }

  // What a mapping or an access finds in a region whose `io` is "lent": never the file's own pages.
  virtual Checked<Pages> lend(DriverFile& /*file*/, size_t /*region*/, Extent /*offsets*/,
                              Access /*access*/) {
    return refuse(rules::kNotAllowed, "the guard serves no region");
  }

  // An executor has exited, and with it all that the driver kept for it.
  virtual void ended(const DriverProcess& /*process*/) {}

  // The gate is about to close this file.
  virtual void closing(DriverFile& /*file*/) {}

  // If the period is not zero, the sandbox ends and the device is quarantined when a check fails.
  virtual std::chrono::seconds health_period() const { return {}; }
  virtual Checked<> check_health() { return {}; }

  // The owner of a single-owner device has closed its last writable file.
  virtual void disowned() {}

 private:
  virtual void set_quota(const Quota& /*quota*/) {}

  std::mutex mutex_;
  const Quota* quota_ = nullptr;
};

}  // namespace devgate
