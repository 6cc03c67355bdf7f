// What differs between the GPUs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace devgate::drivers::amd {

enum class Chip : uint8_t { kMi210, kMi300X };

namespace model {

inline constexpr uint32_t kFirstRenderMinor = 128;
inline constexpr uint64_t kSystemMemoryBytes = uint64_t{512} << 30;

// These ids are invented. The driver hashes a GPU's identity to 16 bits, so they are in no order.
constexpr uint32_t gpu_id_of(size_t index) {
  return static_cast<uint32_t>((51'234 + index * 40'503) % 65'521) + 1;
}

struct IpVersion {
  uint32_t major_number = 0;
  uint32_t minor_number = 0;
  uint32_t revision = 0;
};

struct Spec {
  std::string_view name;
  uint32_t gfx_target_version = 0;
  uint32_t device_id = 0;
  uint32_t pci_revision = 0;
  uint32_t first_bus = 0;
  uint32_t compute_units = 0;
  uint32_t array_count = 0;
  uint32_t cu_per_simd_array = 0;
  uint32_t num_xcc = 0;
  uint32_t num_sdma_xgmi_engines = 0;
  uint32_t engine_megahertz = 0;
  uint32_t memory_megahertz = 0;
  uint32_t memory_width = 0;
  uint32_t l2_kibibytes = 0;
  uint32_t fw_version = 0;
  uint32_t sdma_fw_version = 0;
  uint32_t debug_prop = 0;
  uint64_t vram_bytes = 0;
  uint32_t max_queues = 0;  // of one process

  // What a compute queue needs on each XCC to save its waves.
  uint32_t ctl_stack_size = 0;
  uint32_t cwsr_size = 0;
  uint32_t debug_memory_size = 0;

  IpVersion gc;
  IpVersion sdma;
  IpVersion nbif;
};

inline constexpr uint64_t kNanosecondsPerGpuTick = 40;
inline constexpr uint32_t kSdmaEngines = 2;
inline constexpr uint32_t kEopBufferSize = 4096;
inline constexpr uint32_t kGbAddrConfig = 0x2a11'4042;

inline constexpr Spec kMi210{
    .name = "aldebaran",
    .gfx_target_version = 90010,
    .device_id = 0x740f,
    .pci_revision = 2,
    .first_bus = 0x63,
    .compute_units = 104,
    .array_count = 8,
    .cu_per_simd_array = 14,
    .num_xcc = 1,
    .num_sdma_xgmi_engines = 3,
    .engine_megahertz = 1700,
    .memory_megahertz = 1600,
    .memory_width = 4096,
    .l2_kibibytes = 8192,
    .fw_version = 92,
    .sdma_fw_version = 9,
    .debug_prop = 470,
    .vram_bytes = 68'702'699'520,
    .max_queues = 127,
    .ctl_stack_size = 0x9000,
    .cwsr_size = 0x3c9'1000,
    .debug_memory_size = 0x2'0000,
    .gc = {9, 4, 2},
    .sdma = {4, 4, 0},
    .nbif = {7, 4, 4},
};

inline constexpr Spec kMi300X{
    .name = "ip discovery",
    .gfx_target_version = 90402,
    .device_id = 0x74a1,
    .pci_revision = 0,
    .first_bus = 0x47,
    .compute_units = 304,
    .array_count = 32,
    .cu_per_simd_array = 10,
    .num_xcc = 8,
    .num_sdma_xgmi_engines = 14,
    .engine_megahertz = 2100,
    .memory_megahertz = 1300,
    .memory_width = 8192,
    .l2_kibibytes = 4096,
    .fw_version = 166,
    .sdma_fw_version = 22,
    .debug_prop = 1511,
    .vram_bytes = uint64_t{192} << 30,
    .max_queues = 255,
    .ctl_stack_size = 0x3000,
    .cwsr_size = 0x162'1000,
    .debug_memory_size = 0xbe00,
    .gc = {9, 4, 3},
    .sdma = {4, 4, 2},
    .nbif = {7, 9, 0},
};

constexpr const Spec& spec_of(Chip chip) { return chip == Chip::kMi210 ? kMi210 : kMi300X; }

}  // namespace model
}  // namespace devgate::drivers::amd
