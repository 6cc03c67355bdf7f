// Requests that make a handle: open, and the buffers and events that the worker keeps.
#include <fmt/core.h>

#include "proxy/os/files.h"
#include "proxy/worker/gate/admitted.h"
#include "proxy/worker/gate/executors.h"

namespace devgate::gate {
namespace {

Checked<> await_turn(const OpenRequest& request, GrantedDevice& device,
                     const FileLocks::Owner& owner, Caller& caller) {
  const FileLock lock{.kind = FileLock::Kind::kOpen,
                      .node = std::string(request.path),
                      .exclusive = (request.flags & O_EXCL) != 0,
                      .file = owner.get()};
  const auto taken = device.file_locks().take(lock, (request.flags & O_NONBLOCK) == 0, caller);
  if (taken) return {};
  return refuse(rules::kOpenExclusive.with(taken.error().value), "path=" + lock.node);
}

}  // namespace

FoundNode find_node(Devices devices, std::string_view path) {
  for (const auto& device : devices) {
    for (const drivers::DeviceNode& node : device->description().nodes) {
      if (node.path == path) return {device.get(), &node};
    }
  }
  return {};
}

Checked<> check_opener(const OpenFile& file, Caller& caller) {
  if (!file.executor()) return {};
  const pid_t process = TRY(caller.process());
  if (process == file.executor()->client()) return {};
  return refuse(rules::kOtherProcess,
                fmt::format("pid={} opener={}", process, file.executor()->client()));
}

Checked<AdmittedOpen> admit(const OpenRequest& request, Caller& caller, const Grants& grants) {
  const FoundNode target = find_node(grants.devices, request.path);
  if (target.device == nullptr) {
    return refuse(rules::kNotGranted, fmt::format("path={}", request.path.substr(0, 256)));
  }
  if (request.access == Access{} && (request.flags & O_ACCMODE) != O_ACCMODE)
    return refuse(rules::kMalformed, "neither reads nor writes");
  GrantedDevice& device = *target.device;
  const pid_t process = TRY(caller.process());
  std::shared_ptr<Executor> executor;
  if (Executors* executors = device.executors()) {
    ClientLiveness client = TRY(caller.liveness());
    executor = TRY(executors->executor_of(std::move(client), grants.quota(device).executors));
  }
  const policy::DescriptorKind& traits =
      device.policy().profile.descriptors[target.node->descriptor];
  FileLocks::Owner lock_owner = device.file_locks().make_owner();
  if (traits.exclusive_open) TRY(await_turn(request, device, lock_owner, caller));
  auto lock = device.lock();
  if (traits.single_owner && request.access.write && !device.may_own(process)) {
    return refuse(rules::kOwner, fmt::format("pid={} owner={}", process, device.owner()));
  }
  Charge charge = TRY(grants.take_descriptor(device));
  return AdmittedOpen{rules::kGranted,
                      target,
                      {request.access, request.flags, process, std::move(executor),
                       std::move(charge), std::move(lock_owner)},
                      std::move(lock)};
}

Outcome forward(AdmittedOpen admitted, Caller& caller) {
  const auto [device, node] = admitted.target;
  FileRef file = TRY(from_driver(device->open(*node, std::move(admitted.opening))));
  admitted.lock.unlock();
  return from_driver(caller.receive(std::move(file)));
}

Checked<AdmittedAllocation> admit(const AllocateRequest& request, Caller& /*caller*/,
                                  const Grants& grants) {
  if (!page_aligned(request.bytes)) {
    return refuse(rules::kMalformed, fmt::format("size={:#x} is not whole pages", request.bytes));
  }
  const GrantedDevice& device = request.file->device();
  const policy::Quota& quota = grants.quota(device);
  AdmittedAllocation admitted{rules::kGranted, request.bytes, {}};
  // A buffer is there to be mapped, and an event is a descriptor.
  admitted.allowance.handle =
      TRY(request.bytes > 0 ? device.meters().buffers.take(1, quota.mappings)
                            : grants.take_descriptor(device));
  admitted.allowance.bytes =
      TRY(device.meters().buffer_bytes.take(request.bytes, quota.pinned_bytes));
  return admitted;
}

Outcome forward(AdmittedAllocation admitted, Caller& caller) {
  return from_driver(caller.receive(admitted.bytes, std::move(admitted.allowance)));
}

}  // namespace devgate::gate
