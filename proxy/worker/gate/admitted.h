// The two halves of the gate. `admit` copies and checks; a guard may read its device for that.
// `forward` takes what only `admit` makes, and is the only way for a request to reach a driver.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "proxy/worker/gate/argument_copy.h"
#include "proxy/worker/gate/audit.h"
#include "proxy/worker/gate/buffer_transfer.h"
#include "proxy/worker/gate/open_file.h"
#include "proxy/worker/gate/request.h"
#include "proxy/worker/gate/revision.h"

namespace devgate::gate {

using Devices = std::span<const std::unique_ptr<GrantedDevice>>;

// The devices and policies that one request is checked against.
struct Grants {
  Devices devices;
  const Revision& revision;
  Subject& subject;  // `admit` sets the name of the ioctl's case once it is known

  const ActivePolicy& active_policy(const GrantedDevice& device) const {
    return revision.of(device.index());
  }
  const policy::Quota& quota(const GrantedDevice& device) const {
    return active_policy(device).policy->quota;
  }
  Checked<Charge> take_descriptor(const GrantedDevice& device) const {
    return device.meters().descriptors.take(1, quota(device).descriptors);
  }
};

// A request's result, or why it failed: the gate's refusal or, with no rule id, the driver's errno.
// If the failure has a status, that status is in the caller's argument and the call returns 0.
using Outcome = Checked<int64_t>;

template <class T>
Checked<T> from_driver(SysResult<T> result) {
  if (!result) return refuse(Rule{{}, {}, result.error().value}, {});
  return detail::succeed<Refusal>(result);
}

// The driver sees only the executor, so the gate enforces the driver's rule that only the process
// that opened a file may use it.
Checked<> check_opener(const OpenFile& file, Caller& caller);

struct FoundNode {
  GrantedDevice* device = nullptr;
  const drivers::DeviceNode* node = nullptr;
};
FoundNode find_node(Devices devices, std::string_view path);

struct AdmittedOpen {
  Rule rule;
  FoundNode target;
  Opening opening;
  std::unique_lock<std::mutex> lock;
};
Checked<AdmittedOpen> admit(const OpenRequest& request, Caller& caller, const Grants& grants);
Outcome forward(AdmittedOpen admitted, Caller& caller);

struct AdmittedIoctl {
  Rule rule;
  FileRef file;
  const policy::Ioctl* ioctl = nullptr;
  const policy::Quota* quota = nullptr;
  ArgumentCopy argument;
  std::optional<BufferTransfer> buffers;
  Charge returned_descriptor;
  Extent device_range;  // for a pin, the caller's addresses
  Pin pin;
  std::unique_lock<std::mutex> pins_lock;
  std::unique_lock<std::mutex> guard_lock;  // held if the guard watches this request
  drivers::Disposition disposition = drivers::Disposition::kForward;
  drivers::Action action;            // the guard's replacement for the driver's ioctl
  std::function<void()> on_success;  // set by the guard
  bool keeps_named_file = false;
  std::unique_lock<std::mutex> dma_lock;
};
Checked<AdmittedIoctl> admit(const IoctlRequest& request, Caller& caller, const Grants& grants);
Outcome forward(AdmittedIoctl admitted, Caller& caller);

struct AdmittedFileRequest {
  Rule rule;
  FileRequest request;
};
Checked<AdmittedFileRequest> admit(const FileRequest& request, Caller& caller,
                                   const Grants& grants);
Outcome forward(const AdmittedFileRequest& admitted, Caller& caller);

// Whether the driver's own read and write reach the region.
inline bool has_file_io(const policy::Region& region) {
  return region.io == policy::Region::Io::kPread || region.io == policy::Region::Io::kStream;
}
// The request that a read or write of `file` makes.
TransferRequest transfer_at_position(FileRef file, bool write, uint64_t address, uint64_t length);

Checked<Extent> offsets_of(uint64_t offset, uint64_t length);

struct AdmittedTransfer {
  Rule rule;
  TransferRequest request;
  uint64_t driver_offset = 0;
  policy::Region::Io io = policy::Region::Io::kPread;
  std::unique_ptr<std::byte[]> buffer;  // NOLINT(*-avoid-c-arrays): a vector would zero it first
  std::span<std::byte> data;
  std::unique_lock<std::mutex> guard_lock;
  drivers::Action action;
  std::optional<drivers::Pages> backing;
};
Checked<AdmittedTransfer> admit(const TransferRequest& request, Caller& caller,
                                const Grants& grants);
Outcome forward(AdmittedTransfer admitted, Caller& caller);

struct AdmittedMap {
  Rule rule;
  MapRequest request;
  MappingPlan plan;
};
Checked<AdmittedMap> admit(const MapRequest& request, Caller& caller, const Grants& grants);
Outcome forward(AdmittedMap admitted, Caller& caller);

struct AdmittedAllocation {
  Rule rule;
  uint64_t bytes = 0;
  Allowance allowance;
};
Checked<AdmittedAllocation> admit(const AllocateRequest& request, Caller& caller,
                                  const Grants& grants);
Outcome forward(AdmittedAllocation admitted, Caller& caller);

}  // namespace devgate::gate
