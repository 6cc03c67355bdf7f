// Where a device's files are. Models' files are in a state directory; hardware's are host-wide.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <string>

#include "drivers/api/device.h"

namespace devgate::lease {

inline constexpr std::string_view kHardwareLocks = "/run/devgate/locks";
inline constexpr std::string_view kHardwareRecords = "/var/lib/devgate/devices";

inline std::string file_name_of(std::string lease_name) {
  std::ranges::replace(lease_name, '/', '!');
  return lease_name;
}

inline std::string lease_name_in(std::string file_name) {
  std::ranges::replace(file_name, '!', '/');
  return file_name;
}

// The directory of hardware's records, then that of models'.
inline std::array<std::filesystem::path, 2> record_dirs(const std::filesystem::path& state_dir) {
  return {kHardwareRecords, state_dir / "devices"};
}

inline std::filesystem::path stored_file(const std::filesystem::path& state_dir,
                                         const drivers::Device& device, std::string_view suffix) {
  return record_dirs(state_dir).at(device.model.empty() ? 0 : 1) /
         file_name_of(device.lease_name).append(suffix);
}

}  // namespace devgate::lease
