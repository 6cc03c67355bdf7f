// One resource as kubelet sees it: a socket in kubelet's directory, and a registration.
#pragma once

#include <filesystem>
#include <memory>

#include "drivers/api/backend.h"
#include "tools/kubelet/offers.h"

namespace devgate::kubelet {

class Endpoint : public drivers::Interface {
 public:
  // Sends the slots to kubelet, if it is listening and they have changed.
  virtual void offer(const Slots& slots) = 0;

  // Listens and registers, unless kubelet is watching. Call this periodically, since kubelet
  // removes every socket and forgets its plugins when it starts. Gives whether it registered.
  virtual Result<bool> keep_registered() = 0;
};

inline std::string resource_name(const std::string& resource) { return "devgate.io/" + resource; }

std::unique_ptr<Endpoint> make_endpoint(std::filesystem::path dir, std::string resource);

}  // namespace devgate::kubelet
