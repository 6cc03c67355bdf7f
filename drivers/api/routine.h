#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <system_error>
#include <thread>

#include "drivers/api/backend.h"
#include "drivers/api/device.h"
#include "policy/rules/policy.h"

namespace devgate::drivers {

// What a family's hand-over routine works on.
struct RoutineTarget {
  Backend& backend;
  const policy::Policy& policy;
  const Function& function;
  const std::function<void(const std::string&)>& report;  // reports progress
  bool is_model = false;
  int empty_file = -1;  // a descriptor, for a device that has a backing file

  // Waits for hardware. A model needs no wait, since it has finished when a call returns.
  void pause(std::chrono::seconds time) const {
    if (!is_model) std::this_thread::sleep_for(time);
  }
};

template <class T>
Result<T> at_step(SysResult<T> result, std::string_view step) {
  if (result) return detail::succeed<Error>(result);
  return fail(std::string(step) +
              " failed: " + std::generic_category().message(result.error().value));
}

}  // namespace devgate::drivers
