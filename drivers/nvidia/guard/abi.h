// The driver's constants that the guard needs. They are the same in every branch.
#pragma once

#include <cstdint>

namespace devgate::drivers::nvidia::guard {

// NOLINTBEGIN(readability-identifier-naming): the driver's spelling
inline constexpr uint32_t NV_ERR_INSUFFICIENT_PERMISSIONS = 0x1b;
inline constexpr uint32_t NV_ERR_INVALID_ARGUMENT = 0x1f;
inline constexpr uint32_t NV_ERR_INVALID_CLIENT = 0x23;
inline constexpr uint32_t NV_ERR_NOT_SUPPORTED = 0x56;

inline constexpr uint32_t NV01_ROOT = 0x0;
inline constexpr uint32_t NV01_ROOT_NON_PRIV = 0x1;
inline constexpr uint32_t NV01_MEMORY_LOCAL_USER = 0x40;
inline constexpr uint32_t NV01_ROOT_CLIENT = 0x41;
inline constexpr uint32_t NV01_DEVICE_0 = 0x80;

inline constexpr uint32_t NVOS02_FLAGS_ALLOC_USER_READ_ONLY = 1U << 21;
inline constexpr uint32_t NVOS32_ALLOC_FLAGS_VIRTUAL = 0x80000;

inline constexpr uint32_t RS_SHARE_TYPE_NONE = 0;
inline constexpr uint32_t RS_SHARE_TYPE_PID = 4;
// NOLINTEND(readability-identifier-naming)

}  // namespace devgate::drivers::nvidia::guard
