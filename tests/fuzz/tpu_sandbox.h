// A gate over a TPU model, with one client that has opened it.
#pragma once

#include <linux/vfio.h>

#include "drivers/discovery/discovery.h"
#include "drivers/tpu/model/model_registers.h"
#include "proxy/os/files.h"
#include "proxy/worker/backend/backends.h"
#include "proxy/worker/frontend/handles/message_caller.h"
#include "proxy/worker/gate/gate.h"
#include "tests/fuzz/arguments.h"
#include "tests/unit/support/policies.h"

namespace devgate::test {

class TpuSandbox {
 public:
  explicit TpuSandbox(bool on_vfio)
      : policy(*catalog().find(on_vfio ? "tpu-v5e" : "tpu-v4lite")),
        device(drivers::describe_model(*drivers::find_model("sim:" + policy.profile.name),
                                       policy.profile, {})) {
    REQUIRE(gate.grant(device, policy, backend::make_backend(device, *host_).value()).has_value());
    for (const drivers::DeviceNode& node : device.nodes)
      files.push_back(handle_from(gate::OpenRequest{node.path, kReadWrite}));
    if (on_vfio) open_vfio_device();
    chip_ = file(files.back());
    buffer = handle_from(gate::AllocateRequest{chip_, 16 * kPageSize});
    arguments.dma = connection->find<frontend::DmaBuffer>(buffer)->address;
    arguments.event = as_register(handle_from(gate::AllocateRequest{chip_, 0}));
    arguments.remember(arguments.event);
    for (const int32_t handle : files) arguments.remember(as_register(handle));
  }
  TpuSandbox(const TpuSandbox&) = delete;
  TpuSandbox& operator=(const TpuSandbox&) = delete;
  ~TpuSandbox() { connection->close(); }

  gate::FileRef file(int32_t handle) const { return connection->find<gate::OpenFile>(handle); }

  gate::Outcome submit(const gate::Request& request, std::span<std::byte> data = {}) {
    frontend::MessageCaller caller(*connection, [] { return false; });
    caller.add_memory(frontend::MessageCaller::kMainAddress, data);
    return gate.submit(request, caller);
  }

  // From the model's own memory, since a request may have shut the gate's way to it.
  uint64_t harm() const {
    const uint64_t bar0 = Loaded::named(policy.profile.regions, "bar0").offsets.start;
    const drivers::Pages journal =
        chip_->driver()->pages({bar0, bar0 + kPageSize}, kRead).value().at(0);
    uint64_t count = 0;
    os::read_at(journal.descriptor, journal.file_offset + drivers::tpu::journal::kHarmCount,
                bytes_of(count))
        .value();
    return count;
  }

 private:
  static const policy::Catalog& catalog() {
    // On VFIO the journal is plain memory, and a store to it would read as harm.
    static const auto loaded =
        load(shipped("tpu-v5e.window.journal = { reason = 'r', region = 'bar0', mode = 'deny', "
                     "ranges = [[0, 4096]] }\n" +
                     extra_policy()));
    return *loaded;
  }

  int32_t handle_from(const gate::Request& request, std::span<std::byte> data = {}) {
    return static_cast<int32_t>(submit(request, data).value());
  }

  void open_vfio_device() {
    if (device.nodes[0].path != "/dev/vfio/vfio") std::swap(files[0], files[1]);
    int32_t container = files[0];
    const auto on_group = [&](uint32_t request) {
      return gate::IoctlRequest{file(files[1]), request, frontend::MessageCaller::kMainAddress,
                                true};
    };
    handle_from(on_group(VFIO_GROUP_SET_CONTAINER), bytes_of(container));
    handle_from(gate::IoctlRequest{file(container), VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU});
    std::string name = device.pci_address + '\0';
    files.push_back(handle_from(on_group(VFIO_GROUP_GET_DEVICE_FD), writable_text_bytes(name)));
  }

  std::unique_ptr<drivers::ModelHost> host_ = backend::make_model_host();
  ipc::Counters counters_;
  gate::AuditLog audit_{os::open_file("/dev/null", O_WRONLY).value(), "box", counters_};

 public:
  const policy::Policy& policy;
  drivers::Device device;
  gate::Gate gate{audit_};
  std::shared_ptr<frontend::Connection> connection =
      std::make_shared<frontend::Connection>(1, nullptr);
  std::vector<int32_t> files;
  int32_t buffer = 0;
  Arguments arguments;

 private:
  gate::FileRef chip_;
};

}  // namespace devgate::test
