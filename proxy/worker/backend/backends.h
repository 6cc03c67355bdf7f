#pragma once

#include <memory>
#include <span>

#include "drivers/api/backend.h"
#include "drivers/api/device.h"
#include "drivers/api/model_host.h"

namespace devgate::backend {

// Opens real nodes, by their paths in the worker's own /dev.
std::unique_ptr<drivers::Backend> make_kernel_backend();

// Serves models from memfds and eventfds.
std::unique_ptr<drivers::ModelHost> make_model_host();

// Loads libdevgate-sim.so if any of the devices is a model. A jail hides that file, so a process
// calls this before it enters one.
Result<> load_models(std::span<const drivers::Device> devices);

// The kernel, or the device's model.
Result<std::unique_ptr<drivers::Backend>> make_backend(const drivers::Device& device,
                                                       drivers::ModelHost& host);

// For an executor: one backend that opens the nodes of all these devices.
Result<std::unique_ptr<drivers::Backend>> make_joint_backend(
    std::span<const drivers::Device> devices);

// Makes the backends of a sandbox's devices. Those of a model that `serves_all` share one instance.
class Backends {
 public:
  Backends(std::span<const drivers::Device> devices, drivers::ModelHost& host)
      : devices_(devices), host_(host) {}

  Result<std::unique_ptr<drivers::Backend>> of(const drivers::Device& device);

 private:
  std::span<const drivers::Device> devices_;
  drivers::ModelHost& host_;
  std::map<std::string, std::shared_ptr<drivers::Backend>> by_model_;
};

}  // namespace devgate::backend
