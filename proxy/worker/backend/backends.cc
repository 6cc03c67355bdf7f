#include "proxy/worker/backend/backends.h"

#include <dlfcn.h>

#include <algorithm>
#include <map>

#include "drivers/families.h"
#include "proxy/os/process.h"

namespace devgate::backend {

// Only a test that links models defines this.
extern "C" [[gnu::weak]] const drivers::MakeModel kMakeModel;

namespace {

Result<drivers::MakeModel> open_models() {
  if (&kMakeModel != nullptr) return kMakeModel;
  void* module =
      ::dlopen(TRY(os::find_program("libdevgate-sim.so")).c_str(), RTLD_NOW | RTLD_NODELETE);
  const void* symbol = module == nullptr ? nullptr : ::dlsym(module, "kMakeModel");
  if (symbol == nullptr) return fail(::dlerror());
  return *static_cast<const drivers::MakeModel*>(symbol);
}

Result<drivers::MakeModel> model_maker() {
  static const Result<drivers::MakeModel> maker = open_models();
  return maker;
}

// `peers` are the devices that the same instance of a model stands for, if it can.
Result<std::unique_ptr<drivers::Backend>> make_backend(const drivers::Device& device,
                                                       std::span<const drivers::Device> peers,
                                                       drivers::ModelHost& host) {
  if (device.model.empty()) return make_kernel_backend();
  const drivers::Model* model = drivers::find_model(device.model);
  if (model == nullptr) return fail("no model " + device.model);
  drivers::ModelSettings settings{device.pci_address, device.faults};
  for (const drivers::Device& peer : model->serves_all ? peers : std::span(&device, 1)) {
    if (peer.model != device.model) continue;
    for (const drivers::DeviceNode& node : peer.nodes) settings.nodes.push_back(node.path);
  }
  std::unique_ptr<drivers::Backend> backend = TRY(model_maker())(model->name, host, settings);
  if (!backend) return fail("libdevgate-sim.so has no model " + device.model);
  return backend;
}

class SharedBackend final : public drivers::Backend {
 public:
  explicit SharedBackend(std::shared_ptr<drivers::Backend> backend)
      : backend_(std::move(backend)) {}

  SysResult<std::unique_ptr<drivers::DriverFile>> open(const std::string& node,
                                                       Access access) override {
    return backend_->open(node, access);
  }

 private:
  std::shared_ptr<drivers::Backend> backend_;
};

class JointBackend final : public drivers::Backend {
 public:
  Result<> add(std::span<const drivers::Device> all) {
    Backends backends(all, *host_);
    for (const drivers::Device& device : all) {
      const std::shared_ptr<drivers::Backend> backend = TRY(backends.of(device));
      for (const drivers::DeviceNode& node : device.nodes) by_node_.emplace(node.path, backend);
    }
    return {};
  }

  SysResult<std::unique_ptr<drivers::DriverFile>> open(const std::string& node,
                                                       Access access) override {
    return open_with(node, access, 0);
  }

  SysResult<std::unique_ptr<drivers::DriverFile>> open_with(const std::string& node, Access access,
                                                            int flags) override {
    if (!by_node_.contains(node)) return fail(ENOENT);
    return by_node_.at(node)->open_with(node, access, flags);
  }

 private:
  std::unique_ptr<drivers::ModelHost> host_ = make_model_host();
  std::map<std::string, std::shared_ptr<drivers::Backend>> by_node_;
};

}  // namespace

Result<> load_models(std::span<const drivers::Device> devices) {
  if (!std::ranges::all_of(devices, [](const drivers::Device& each) { return each.model.empty(); }))
    TRY(model_maker());
  return {};
}

Result<std::unique_ptr<drivers::Backend>> make_backend(const drivers::Device& device,
                                                       drivers::ModelHost& host) {
  return make_backend(device, {&device, 1}, host);
}

Result<std::unique_ptr<drivers::Backend>> Backends::of(const drivers::Device& device) {
  const drivers::Model* model = drivers::find_model(device.model);
  if (model == nullptr || !model->serves_all) return make_backend(device, host_);
  std::shared_ptr<drivers::Backend>& shared = by_model_[device.model];
  if (!shared) shared = TRY(make_backend(device, devices_, host_));
  return std::make_unique<SharedBackend>(shared);
}

Result<std::unique_ptr<drivers::Backend>> make_joint_backend(
    std::span<const drivers::Device> devices) {
  auto joint = std::make_unique<JointBackend>();
  TRY(joint->add(devices));
  return joint;
}

}  // namespace devgate::backend
