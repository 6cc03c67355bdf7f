// The guard's own rules, which hold whatever a policy says.
#pragma once

#include "policy/base/rule.h"

namespace devgate::drivers::amd::guard {

inline constexpr Rule kOtherGpu{"guard.other-gpu",
                                "That GPU is not granted, or is not the one named.", EINVAL};
inline constexpr Rule kNoHandle{"guard.no-handle", "This process has no such buffer or queue.",
                                EINVAL};
inline constexpr Rule kMemoryKind{
    "guard.memory-kind", "A buffer is of exactly one kind, and of a size that fits it.", EINVAL};
inline constexpr Rule kNotMappable{"guard.not-mappable",
                                   "The process has nothing there that a CPU can use so.", EINVAL};
inline constexpr Rule kEventPage{
    "guard.event-page",
    "The driver fills 32 KiB of the event page, so it is GTT of that size, and set once.", EINVAL};
inline constexpr Rule kNoComputeUnit{
    "guard.compute-units", "The mask leaves none of the sandbox's compute units.", EINVAL};
inline constexpr Rule kControlStack{
    "guard.control-stack", "A queue's control stack has the size that the GPU needs.", EINVAL};
inline constexpr Rule kReadPointer{
    "guard.read-pointer", "An SDMA queue's read pointer is aligned, and where memory can be.",
    EFAULT};
inline constexpr Rule kXnack{"guard.xnack",
                             "With XNACK, a GPU's fault would bring in the executor's memory."};
inline constexpr Rule kNotUnderstood{"guard.not-understood",
                                     "The guard cannot judge this request."};
inline constexpr Rule kUnreachable{"guard.unreachable",
                                   "The driver did not give what is needed to judge this.", EIO};

inline constexpr Rule kVramBytes{
    "quota.vram-bytes", "The quota on VRAM is used up. Freed memory counts while it is mapped.",
    ENOMEM};
inline constexpr Rule kGttBytes{
    "quota.gtt-bytes", "The quota on GTT is used up. Freed memory counts while it is mapped.",
    ENOMEM};
inline constexpr Rule kBuffers{"quota.buffers", "The quota on buffers is used up.", ENOMEM};
inline constexpr Rule kQueues{"quota.queues", "The quota on queues is used up.", ENOSPC};
inline constexpr Rule kEvents{"quota.events", "The quota on events is used up.", ENOSPC};

}  // namespace devgate::drivers::amd::guard
