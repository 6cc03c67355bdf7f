// The configuration of one instance of a model.
#pragma once

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "policy/base/result.h"

namespace devgate::drivers {

// Makes a model behave as a slow or broken chip does.
struct ModelFaults {
  uint32_t reset_milliseconds = 0;
  bool reset_fails = false;
  bool older_driver = false;  // for a model that simulates two driver versions

  // A model calls this wherever its driver waits for the chip to come out of reset.
  SysResult<> await_reset() const {
    std::this_thread::sleep_for(std::chrono::milliseconds(reset_milliseconds));
    if (reset_fails) return fail(EIO);
    return {};
  }
};

struct ModelSettings {
  std::string pci_address;
  ModelFaults faults;
  std::vector<std::string> nodes;  // the nodes of every device that this instance simulates
};

}  // namespace devgate::drivers
