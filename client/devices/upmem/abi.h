// What the library uses of the interface of UPMEM's rank driver, module version 7.1.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace devgate::library::upmem {

inline constexpr size_t kCis = 8;  // control interfaces: one for each chip
inline constexpr size_t kDpusPerCi = 8;
inline constexpr size_t kSlots = kCis * kDpusPerCi;

// Where a DPU's pointer lies in a transfer. The slots with one `dpu` form a row.
constexpr size_t slot_of(size_t ci, size_t dpu) { return dpu * kCis + ci; }

using Commands = std::array<uint64_t, kCis>;

// NOLINTBEGIN(readability-identifier-naming): the kernel's spelling
inline constexpr uint32_t DPU_RANK_IOCTL_WRITE_TO_RANK = 0x4008'6400;
inline constexpr uint32_t DPU_RANK_IOCTL_READ_FROM_RANK = 0x4008'6401;
inline constexpr uint32_t DPU_RANK_IOCTL_COMMIT_COMMANDS = 0x4008'6402;
inline constexpr uint32_t DPU_RANK_IOCTL_UPDATE_COMMANDS = 0x8008'6403;
inline constexpr uint32_t DPU_RANK_IOCTL_SLICE_INFO = 0x4008'6405;

struct dpu_transfer_mram {
  std::array<uint64_t, kSlots> ptr{};  // null skips a DPU
  uint32_t offset_in_mram = 0;
  uint32_t size = 0;  // for each DPU
};

struct dpu_configuration_slice_info {
  std::array<uint32_t, 7> unused{};
  std::array<uint32_t, 8> dpus_per_group{};
  uint32_t enabled_dpus = 0;
  uint8_t all_dpus_are_enabled = 0;
  uint32_t padding = 0;
};
static_assert(sizeof(dpu_configuration_slice_info) == 72);
static_assert(offsetof(dpu_configuration_slice_info, enabled_dpus) == 60);
// NOLINTEND(readability-identifier-naming)

using SliceInfo = std::array<dpu_configuration_slice_info, kCis>;

}  // namespace devgate::library::upmem
