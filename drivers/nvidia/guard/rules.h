// The refusals of NVIDIA's guard. Each has the status that the driver returns for a similar error.
#pragma once

#include "drivers/nvidia/guard/abi.h"
#include "policy/base/rule.h"

namespace devgate::drivers::nvidia::guard {

inline constexpr Rule kOtherClient{"guard.other-client", "The client is not one of this sandbox's.",
                                   EPERM, NV_ERR_INVALID_CLIENT};
inline constexpr Rule kOtherGpu{"guard.other-gpu", "The GPU is not granted to this sandbox.", EPERM,
                                NV_ERR_INSUFFICIENT_PERMISSIONS};
inline constexpr Rule kMapsPinned{"guard.maps-pinned",
                                  "Pinned memory cannot be mapped through the driver.", EINVAL,
                                  NV_ERR_NOT_SUPPORTED};
inline constexpr Rule kPageableAccess{"guard.pageable-access",
                                      "This driver would let the GPU reach the worker's memory.",
                                      EPERM, NV_ERR_NOT_SUPPORTED};
inline constexpr Rule kNeedsDirectMapping{
    "guard.direct-only",
    "A GPU's memory can be reached only by mmap, in a sandbox that root started.", EPERM};
inline constexpr Rule kTableLacks{"guard.table",
                                  "The table of this driver's branch lacks what the guard needs.",
                                  EINVAL, NV_ERR_NOT_SUPPORTED};
inline constexpr Rule kObjects{"quota.objects", "The quota on the driver's objects is used up.",
                               ENOMEM};

}  // namespace devgate::drivers::nvidia::guard
