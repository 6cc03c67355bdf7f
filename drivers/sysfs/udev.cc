#include "drivers/sysfs/udev.h"

#include <libudev.h>
#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>

namespace devgate::drivers {
namespace {

template <class T>
using Owned = std::unique_ptr<T, T* (*)(T*)>;

tl::unexpected<Error> udev_failure(std::string_view what, int error) {
  return fail("libudev: " + std::string(what) + ": " + std::generic_category().message(error));
}

// The context holds no state, but each libudev object points back to it.
udev* context() {
  static const Owned<udev> only(::udev_new(), &::udev_unref);
  return only.get();
}

}  // namespace

Result<std::vector<std::string>> udev_device_names(const char* subsystem) {
  const Owned<udev_enumerate> scan(::udev_enumerate_new(context()), &::udev_enumerate_unref);
  int result = scan ? ::udev_enumerate_add_match_subsystem(scan.get(), subsystem) : -ENOMEM;
  if (result >= 0) result = ::udev_enumerate_scan_devices(scan.get());

  std::vector<std::string> names;
  for (auto* entry = ::udev_enumerate_get_list_entry(scan.get()); entry != nullptr;
       entry = ::udev_list_entry_get_next(entry)) {
    names.push_back(std::filesystem::path(::udev_list_entry_get_name(entry)).filename());
  }
  // One unreadable entry makes the scan fail, but the other entries are still listed.
  if (result < 0 && names.empty()) return udev_failure("listing devices", -result);
  std::ranges::sort(names);
  return names;
}

Result<HotPlug> HotPlug::watch() {
  Monitor monitor(::udev_monitor_new_from_netlink(context(), "kernel"), &::udev_monitor_unref);
  const int result = monitor ? ::udev_monitor_enable_receiving(monitor.get()) : -errno;
  if (result < 0) return udev_failure("watching for hot-plug", -result);
  return HotPlug(std::move(monitor));
}

int HotPlug::descriptor() const { return ::udev_monitor_get_fd(monitor_.get()); }

void HotPlug::drain() {
  constexpr int kMostAtOnce = 4096;
  pollfd waiting{descriptor(), POLLIN, 0};
  for (int count = 0; count < kMostAtOnce && ::poll(&waiting, 1, 0) == 1; ++count) {
    ::udev_device_unref(::udev_monitor_receive_device(monitor_.get()));
  }
}

}  // namespace devgate::drivers
