// The interface of the gasket driver on TPU v4 and v4lite, for x86-64.
#pragma once

#include <cstdint>

namespace devgate::drivers::tpu {

// NOLINTBEGIN(readability-identifier-naming): the kernel's spelling
inline constexpr uint32_t GASKET_IOCTL_RESET = 0x4008DC00;
inline constexpr uint32_t GASKET_IOCTL_SET_EVENTFD = 0x4010DC01;
inline constexpr uint32_t GASKET_IOCTL_CLEAR_EVENTFD = 0x4008DC02;
inline constexpr uint32_t GASKET_IOCTL_NUMBER_PAGE_TABLES = 0x8008DC04;
inline constexpr uint32_t GASKET_IOCTL_PAGE_TABLE_SIZE = 0xC020DC05;
inline constexpr uint32_t GASKET_IOCTL_SIMPLE_PAGE_TABLE_SIZE = 0xC020DC06;
inline constexpr uint32_t GASKET_IOCTL_PARTITION_PAGE_TABLE = 0x4020DC07;
inline constexpr uint32_t GASKET_IOCTL_MAP_BUFFER = 0x4020DC08;
inline constexpr uint32_t GASKET_IOCTL_UNMAP_BUFFER = 0x4020DC09;
inline constexpr uint32_t GASKET_IOCTL_CLEAR_INTERRUPT_COUNTS = 0x0000DC0A;
inline constexpr uint32_t GASKET_IOCTL_REGISTER_INTERRUPT = 0x4020DC0B;
inline constexpr uint32_t GASKET_IOCTL_UNREGISTER_INTERRUPT = 0x4008DC0C;
inline constexpr uint32_t GASKET_IOCTL_MAP_DMA_BUF = 0x4018DC0D;

struct gasket_interrupt_eventfd {
  uint64_t interrupt = 0;
  uint64_t event_fd = 0;
};

struct gasket_interrupt_mapping {
  uint64_t interrupt = 0;
  uint64_t event_fd = 0;
  uint64_t bar_index = 0;
  uint64_t reg_offset = 0;
};

struct gasket_page_table_ioctl {
  uint64_t page_table_index = 0;
  uint64_t size = 0;
  uint64_t host_address = 0;
  uint64_t device_address = 0;
};

struct gasket_page_table_dmabuf_ioctl {
  uint64_t page_table_index = 0;
  uint64_t device_address = 0;
  int32_t dma_buf_fd = 0;
  uint32_t padding = 0;
};
// NOLINTEND(readability-identifier-naming)

// The only argument that RESET takes.
inline constexpr uint32_t kChipReinitReset = 1;

// Where the BARs lie in the device file.
inline constexpr uint64_t kBar0Offset = 0;
inline constexpr uint64_t kBar0Size = 0x400'0000;
inline constexpr uint64_t kBar2Offset = 0x1000'0000;
inline constexpr uint64_t kBar2Size = 0x8000'0000;

}  // namespace devgate::drivers::tpu
