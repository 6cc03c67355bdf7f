// Registers that exist only in the model: no TPU has them. Each is 64 bits wide.
#pragma once

#include <cstdint>

// What the model has seen since it was made. Offsets are within BAR0.
namespace devgate::drivers::tpu::journal {

inline constexpr uint64_t kIoctlCount = 0x00;   // failed and unknown ones too
inline constexpr uint64_t kLastRequest = 0x08;  // the number of the latest ioctl
inline constexpr uint64_t kPagesCount = 0x10;   // calls of DriverFile::pages, failed ones too
inline constexpr uint64_t kHarmCount = 0x18;
inline constexpr uint64_t kResetCount = 0x20;
inline constexpr uint64_t kMappedPages = 0x28;  // in the device's page table or container now
inline constexpr uint64_t kSize = 0x30;

}  // namespace devgate::drivers::tpu::journal

// Copies between mapped host memory and on-chip memory. Offsets are within BAR2.
namespace devgate::drivers::tpu::dma {

inline constexpr uint64_t kDeviceAddress = 0x00;
inline constexpr uint64_t kChipOffset = 0x08;       // within on-chip memory
inline constexpr uint64_t kLength = 0x10;           // in bytes; 0 copies nothing
inline constexpr uint64_t kDirection = 0x18;        // kToChip or kFromChip
inline constexpr uint64_t kInterruptSource = 0x20;  // what to fire when done, or 0; see below
inline constexpr uint64_t kDoorbell = 0x28;         // increment it, last of all, to start
inline constexpr uint64_t kCompletion = 0x30;       // takes the doorbell's value when done
inline constexpr uint64_t kStatus = 0x38;           // 0 or an errno; valid once complete

// With gasket, an interrupt source is the BAR2 offset of its register. With VFIO, vector + 1.
constexpr uint64_t msix_source(uint32_t vector) { return uint64_t{vector} + 1; }

inline constexpr uint64_t kToChip = 0;
inline constexpr uint64_t kFromChip = 1;

// The BAR2 window that serves as on-chip memory.
inline constexpr uint64_t kChipMemory = 0xa0'0000;
inline constexpr uint64_t kChipMemorySize = 0x43'0000;

}  // namespace devgate::drivers::tpu::dma
