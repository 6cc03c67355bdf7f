// What one instance of a model is told about itself.
#pragma once

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "policy/result.h"

namespace devgate {

// Makes a model behave as a slow or broken chip does.
struct ModelFaults {
  uint32_t reset_milliseconds = 0;
  bool reset_fails = false;
  bool older_driver = false;  // where a model knows two versions of its driver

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
  std::vector<std::string> nodes;  // of all the devices that this instance stands for
};

}  // namespace devgate
