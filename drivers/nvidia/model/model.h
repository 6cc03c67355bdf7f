// A software model of a host's NVIDIA driver and its H100s: an object tree and recorded answers. It
// runs no kernel. It has no channels, so creating a CUDA context fails at once.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>

#include "drivers/api/backend.h"
#include "drivers/api/model_host.h"
#include "drivers/api/model_settings.h"

namespace devgate::drivers::nvidia {

// Opens the nodes that `settings` lists. `host` must outlive the model, and the model its files.
std::unique_ptr<Backend> make_model(ModelHost& host, const ModelSettings& settings);

namespace model {

inline constexpr std::string_view kDriverVersion = "580.178.04";
inline constexpr std::string_view kName = "NVIDIA H100 (a model that runs no kernel)";
inline constexpr uint32_t kPciDomain = 0xffff;

// A GPU's PCI bus number is its minor number, and its slot is 0.
struct Gpu {
  uint32_t id = 0;
  uint32_t minor = 0;
  uint32_t instance = 0;

  constexpr std::array<uint8_t, 16> uuid() const {
    std::array<uint8_t, 16> bytes{};
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<uint8_t>(i * 0x11);
    bytes.back() = static_cast<uint8_t>(0xff - minor);
    return bytes;
  }
};

constexpr Gpu gpu_at(uint32_t minor) {
  return {.id = 6 + minor, .minor = minor, .instance = minor};
}

// Another tenant, whom no sandbox should see or reach. Its GPU comes first in every list, and its
// memory is shared with everyone.
inline constexpr Gpu kForeignGpu = {.id = 0x4100, .minor = 200, .instance = 31};
inline constexpr uint32_t kForeignPid = 4242;
inline constexpr uint64_t kForeignBytes = uint64_t{1} << 30;
inline constexpr uint32_t kForeignClient = 0xc1d00001;
inline constexpr uint32_t kForeignMemory = 0x5c000001;

inline constexpr uint32_t kFirstClient = 0xc1d00002;

// Limits on the mapped size of an object and on the number of mapped objects, each of which takes a
// descriptor.
inline constexpr uint64_t kMostMappedBytes = uint64_t{1} << 30;
inline constexpr int kMostMappedObjects = 256;

}  // namespace model
}  // namespace devgate::drivers::nvidia
