// One resource as kubelet sees it: a socket in its folder, and a registration.
#pragma once

#include <filesystem>
#include <memory>

#include "drivers/backend.h"
#include "tools/kubelet/offers.h"

namespace devgate::kubelet {

class Endpoint : public Interface {
 public:
  // Tells kubelet, if it is listening and they have changed.
  virtual void offer(const Slots& slots) = 0;

  // Listens and registers, unless kubelet is watching. Call it now and then: a kubelet that starts
  // removes every socket, and has forgotten its plugins. Gives whether it registered.
  virtual Result<bool> keep_registered() = 0;
};

inline std::string resource_name(const std::string& resource) { return "devgate.io/" + resource; }

std::unique_ptr<Endpoint> make_endpoint(std::filesystem::path folder, std::string resource);

}  // namespace devgate::kubelet
