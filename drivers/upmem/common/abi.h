// The interface of UPMEM's rank driver, module version 7.1, for x86-64.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace devgate::drivers::upmem {

inline constexpr size_t kCis = 8;  // control interfaces: one for each chip
inline constexpr size_t kDpusPerCi = 8;
inline constexpr size_t kSlots = kCis * kDpusPerCi;

// Where a DPU's pointer lies in a transfer. The slots with one `dpu` form a row.
constexpr size_t slot_of(size_t ci, size_t dpu) { return dpu * kCis + ci; }

// The argument of COMMIT_COMMANDS and UPDATE_COMMANDS.
using Commands = std::array<uint64_t, kCis>;

// NOLINTBEGIN(readability-identifier-naming): the kernel's spelling

// The size bits of these requests describe a pointer, and their direction bits do not describe the
// buffers.
inline constexpr uint32_t DPU_RANK_IOCTL_WRITE_TO_RANK = 0x4008'6400;
inline constexpr uint32_t DPU_RANK_IOCTL_READ_FROM_RANK = 0x4008'6401;
inline constexpr uint32_t DPU_RANK_IOCTL_COMMIT_COMMANDS = 0x4008'6402;
inline constexpr uint32_t DPU_RANK_IOCTL_UPDATE_COMMANDS = 0x8008'6403;
inline constexpr uint32_t DPU_RANK_IOCTL_DEBUG_MODE = 0x4008'6404;  // takes a value
inline constexpr uint32_t DPU_RANK_IOCTL_SLICE_INFO = 0x4008'6405;

struct dpu_transfer_mram {
  std::array<uint64_t, kSlots> ptr{};  // null skips a DPU
  uint32_t offset_in_mram = 0;
  uint32_t size = 0;  // for each DPU
};
static_assert(sizeof(dpu_transfer_mram) == 520);

struct dpu_slice_target {
  uint32_t type = 0;  // none, a DPU, all, a group
  uint8_t id = 0;
};

struct dpu_configuration_slice_info {
  uint64_t byte_order = 0;
  uint64_t structure_value = 0;
  dpu_slice_target slice_target;
  uint8_t host_mux_mram_state = 0;
  std::array<uint32_t, 8> dpus_per_group{};
  uint32_t enabled_dpus = 0;
  uint8_t all_dpus_are_enabled = 0;
};
static_assert(sizeof(dpu_configuration_slice_info) == 72);
static_assert(offsetof(dpu_configuration_slice_info, enabled_dpus) == 60);

// NOLINTEND(readability-identifier-naming)

// The argument of SLICE_INFO.
using SliceInfo = std::array<dpu_configuration_slice_info, kCis>;

}  // namespace devgate::drivers::upmem
