#include "proxy/backend/backends.h"

#include <map>

#include "drivers/families.h"

namespace devgate {
namespace {

// `peers` are the devices that the same instance of a model stands for, if it can.
Result<std::unique_ptr<Backend>> make_backend(const Device& device, std::span<const Device> peers,
                                              ModelHost& host) {
  if (device.model.empty()) return make_kernel_backend();
  const Model* model = find_model(device.model);
  if (model == nullptr) return fail("no model " + device.model);
  ModelSettings settings{device.pci_address, device.faults};
  for (const Device& peer : model->serves_all ? peers : std::span(&device, 1)) {
    if (peer.model != device.model) continue;
    for (const DeviceNode& node : peer.nodes) settings.nodes.push_back(node.path);
  }
  return model->make(host, settings);
}

class JointBackend final : public Backend {
 public:
  Result<> add(const Device& device, std::span<const Device> all) {
    const Model* model = find_model(device.model);
    std::shared_ptr<Backend>& backend =
        by_owner_[model != nullptr && model->serves_all ? device.model : device.name];
    if (!backend) backend = TRY(make_backend(device, all, *host_));
    for (const DeviceNode& node : device.nodes) by_node_.emplace(node.path, backend);
    return {};
  }

  SysResult<std::unique_ptr<DriverFile>> open(const std::string& node, Access access) override {
    if (!by_node_.contains(node)) return fail(ENOENT);
    return by_node_.at(node)->open(node, access);
  }

 private:
  std::unique_ptr<ModelHost> host_ = make_model_host();
  std::map<std::string, std::shared_ptr<Backend>> by_owner_;
  std::map<std::string, std::shared_ptr<Backend>> by_node_;
};

}  // namespace

Result<std::unique_ptr<Backend>> make_backend(const Device& device, ModelHost& host) {
  return make_backend(device, {&device, 1}, host);
}

Result<std::unique_ptr<Backend>> make_joint_backend(std::span<const Device> devices) {
  auto joint = std::make_unique<JointBackend>();
  for (const Device& device : devices) TRY(joint->add(device, devices));
  return joint;
}

}  // namespace devgate
