// Uses libudev to list devices and to watch for hot-plug. Neither needs a running udevd.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "policy/base/result.h"

struct udev_monitor;

namespace devgate::drivers {

Result<std::vector<std::string>> udev_device_names(const char* subsystem);  // sorted

// The kernel's events for devices and drivers that are added or removed. Events can be lost, so
// they only signal when to scan again.
class HotPlug {
 public:
  static Result<HotPlug> watch();

  int descriptor() const;  // readable while events wait
  void drain();

 private:
  using Monitor = std::unique_ptr<udev_monitor, udev_monitor* (*)(udev_monitor*)>;
  explicit HotPlug(Monitor monitor) : monitor_(std::move(monitor)) {}

  Monitor monitor_;
};

}  // namespace devgate::drivers
