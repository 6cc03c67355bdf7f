// The interface of the Tenstorrent driver, tt-kmd, for x86-64. The layouts hold from 2.0 to 2.10.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace devgate::drivers::tenstorrent {

// NOLINTBEGIN(readability-identifier-naming): the kernel's spelling

// These request numbers encode no size and no direction.
inline constexpr uint32_t TENSTORRENT_IOCTL_GET_DEVICE_INFO = 0xFA00;
inline constexpr uint32_t TENSTORRENT_IOCTL_GET_HARVESTING = 0xFA01;
inline constexpr uint32_t TENSTORRENT_IOCTL_QUERY_MAPPINGS = 0xFA02;
inline constexpr uint32_t TENSTORRENT_IOCTL_ALLOCATE_DMA_BUF = 0xFA03;
inline constexpr uint32_t TENSTORRENT_IOCTL_FREE_DMA_BUF = 0xFA04;
inline constexpr uint32_t TENSTORRENT_IOCTL_GET_DRIVER_INFO = 0xFA05;
inline constexpr uint32_t TENSTORRENT_IOCTL_RESET_DEVICE = 0xFA06;
inline constexpr uint32_t TENSTORRENT_IOCTL_PIN_PAGES = 0xFA07;
inline constexpr uint32_t TENSTORRENT_IOCTL_LOCK_CTL = 0xFA08;
inline constexpr uint32_t TENSTORRENT_IOCTL_MAP_PEER_BAR = 0xFA09;
inline constexpr uint32_t TENSTORRENT_IOCTL_UNPIN_PAGES = 0xFA0A;
inline constexpr uint32_t TENSTORRENT_IOCTL_ALLOCATE_TLB = 0xFA0B;
inline constexpr uint32_t TENSTORRENT_IOCTL_FREE_TLB = 0xFA0C;
inline constexpr uint32_t TENSTORRENT_IOCTL_CONFIGURE_TLB = 0xFA0D;
inline constexpr uint32_t TENSTORRENT_IOCTL_SET_NOC_CLEANUP = 0xFA0E;    // since 2.2
inline constexpr uint32_t TENSTORRENT_IOCTL_SET_POWER_STATE = 0xFA0F;    // since 2.6
inline constexpr uint32_t TENSTORRENT_IOCTL_EXPORT_TLB_DMABUF = 0xFA10;  // since 2.10

inline constexpr uint8_t TENSTORRENT_ALLOCATE_DMA_BUF_NOC_DMA = 2;

inline constexpr uint32_t TENSTORRENT_RESET_DEVICE_RESTORE_STATE = 0;
inline constexpr uint32_t TENSTORRENT_RESET_DEVICE_RESET_PCIE_LINK = 1;
inline constexpr uint32_t TENSTORRENT_RESET_DEVICE_CONFIG_WRITE = 2;
inline constexpr uint32_t TENSTORRENT_RESET_DEVICE_USER_RESET = 3;
inline constexpr uint32_t TENSTORRENT_RESET_DEVICE_ASIC_RESET = 4;
inline constexpr uint32_t TENSTORRENT_RESET_DEVICE_ASIC_DMC_RESET = 5;
inline constexpr uint32_t TENSTORRENT_RESET_DEVICE_POST_RESET = 6;

inline constexpr uint32_t TENSTORRENT_PIN_PAGES_CONTIGUOUS = 1;
inline constexpr uint32_t TENSTORRENT_PIN_PAGES_NOC_DMA = 2;
inline constexpr uint32_t TENSTORRENT_PIN_PAGES_NOC_TOP_DOWN = 4;
inline constexpr uint32_t TENSTORRENT_PIN_PAGES_READ_ONLY = 8;

inline constexpr uint32_t TENSTORRENT_LOCK_CTL_ACQUIRE = 0;
inline constexpr uint32_t TENSTORRENT_LOCK_CTL_RELEASE = 1;
inline constexpr uint32_t TENSTORRENT_LOCK_CTL_TEST = 2;
inline constexpr uint32_t TENSTORRENT_LOCK_CTL_ACQUIRE_BLOCKING = 3;

inline constexpr uint16_t TT_POWER_FLAG_MAX_AI_CLK = 1;
inline constexpr uint16_t TT_POWER_FLAG_MRISC_PHY_WAKEUP = 2;
inline constexpr uint16_t TT_POWER_FLAG_TENSIX_ENABLE = 4;
inline constexpr uint16_t TT_POWER_FLAG_L2CPU_ENABLE = 8;

inline constexpr uint32_t TENSTORRENT_RESOURCE_LOCK_COUNT = 64;
inline constexpr uint32_t TENSTORRENT_MAX_INBOUND_TLBS = 256;

// Where `in` starts with output_size_bytes, the driver zeroes that many bytes from `out` on,
// however many they are, and then copies as much of `out` as fits in them.
struct tenstorrent_get_device_info {
  struct {
    uint32_t output_size_bytes;
  } in;
  struct {
    uint32_t output_size_bytes;
    uint16_t vendor_id;
    uint16_t device_id;
    uint16_t subsystem_vendor_id;
    uint16_t subsystem_id;
    uint16_t bus_dev_fn;
    uint16_t max_dma_buf_size_log2;
    uint16_t pci_domain;
    uint16_t reserved;
  } out;
};

// output_mapping_count entries of tenstorrent_mapping follow it.
struct tenstorrent_query_mappings_in {
  uint32_t output_mapping_count;
  uint32_t reserved;
};

struct tenstorrent_mapping {
  uint32_t mapping_id;  // 1 to 6: BAR0, BAR2 and BAR4, each uncached and then write-combining
  uint32_t reserved;
  uint64_t mapping_base;
  uint64_t mapping_size;
};

struct tenstorrent_allocate_dma_buf {
  struct {
    uint32_t requested_size;
    uint8_t buf_index;
    uint8_t flags;
    std::array<uint8_t, 18> reserved;
  } in;
  struct {
    uint64_t physical_address;
    uint64_t mapping_offset;
    uint32_t size;
    uint32_t reserved0;
    uint64_t noc_address;
    uint64_t reserved1;
  } out;
};

struct tenstorrent_get_driver_info {
  struct {
    uint32_t output_size_bytes;
  } in;
  struct {
    uint32_t output_size_bytes;
    uint32_t driver_version;  // of this interface
    uint8_t driver_version_major;
    uint8_t driver_version_minor;
    uint8_t driver_version_patch;
    uint8_t reserved;
  } out;
};

struct tenstorrent_reset_device {
  struct {
    uint32_t output_size_bytes;
    uint32_t flags;  // one kind of reset
  } in;
  struct {
    uint32_t output_size_bytes;
    uint32_t result;  // 1 if the hardware failed
  } out;
};

struct tenstorrent_pin_pages {
  struct {
    uint32_t output_size_bytes;
    uint32_t flags;
    uint64_t virtual_address;
    uint64_t size;
  } in;
  struct {
    uint64_t physical_address;
    uint64_t noc_address;
  } out;
};

struct tenstorrent_lock_ctl {
  struct {
    uint32_t output_size_bytes;
    uint32_t flags;  // one operation
    uint8_t index;
    std::array<uint8_t, 3> reserved;
  } in;
  struct {
    uint8_t value;
    std::array<uint8_t, 3> reserved;
  } out;
};

struct tenstorrent_map_peer_bar {
  struct {
    uint32_t peer_fd;
    uint32_t peer_bar_index;
    uint32_t peer_bar_offset;
    uint32_t peer_bar_length;
    uint32_t flags;
    uint32_t reserved;
  } in;
  struct {
    uint64_t dma_address;
    uint64_t reserved;
  } out;
};

struct tenstorrent_unpin_pages {
  struct {
    uint64_t virtual_address;
    uint64_t size;
    uint64_t reserved;
  } in;
};

struct tenstorrent_allocate_tlb {
  struct {
    uint64_t size;
    uint64_t reserved;
  } in;
  struct {
    uint32_t id;
    uint32_t reserved0;
    uint64_t mmap_offset_uc;
    uint64_t mmap_offset_wc;
    uint64_t reserved1;
  } out;
};

struct tenstorrent_free_tlb {
  struct {
    uint32_t id;
  } in;
};

struct tenstorrent_noc_tlb_config {
  uint64_t addr;
  uint16_t x_end;
  uint16_t y_end;
  uint16_t x_start;
  uint16_t y_start;
  uint8_t noc;
  uint8_t mcast;
  uint8_t ordering;
  uint8_t linked;
  uint8_t static_vc;
  std::array<uint8_t, 11> reserved;
};

struct tenstorrent_configure_tlb {
  struct {
    uint32_t id;
    uint32_t reserved;
    tenstorrent_noc_tlb_config config;
  } in;
  struct {
    uint64_t reserved;  // never written
  } out;
};

// In the last three structs, argsz must be the struct's size exactly.
struct tenstorrent_set_noc_cleanup {
  uint32_t argsz;
  uint32_t flags;
  uint8_t enabled;
  uint8_t x;
  uint8_t y;
  uint8_t noc;
  uint32_t reserved;
  uint64_t addr;
  uint64_t data;  // only the low half is written
};

struct tenstorrent_power_state {
  uint32_t argsz;
  uint32_t flags;
  uint8_t reserved;
  uint8_t validity;  // how many flags count (low half) and how many settings (high half)
  uint16_t power_flags;
  std::array<uint16_t, 14> power_settings;
};

struct tenstorrent_export_tlb_dmabuf {
  uint32_t argsz;
  uint32_t flags;
  uint32_t tlb_id;
  int32_t fd;
  uint64_t offset;
  uint64_t size;
};
// NOLINTEND(readability-identifier-naming)

static_assert(sizeof(tenstorrent_get_device_info) == 24);
static_assert(offsetof(tenstorrent_get_device_info, out.pci_domain) == 20);
static_assert(sizeof(tenstorrent_query_mappings_in) == 8 && sizeof(tenstorrent_mapping) == 24);
static_assert(sizeof(tenstorrent_allocate_dma_buf) == 64);
static_assert(offsetof(tenstorrent_allocate_dma_buf, out.noc_address) == 48);
static_assert(sizeof(tenstorrent_get_driver_info) == 16);
static_assert(sizeof(tenstorrent_reset_device) == 16);
static_assert(sizeof(tenstorrent_pin_pages) == 40 && offsetof(tenstorrent_pin_pages, out) == 24);
static_assert(sizeof(tenstorrent_lock_ctl) == 16 && offsetof(tenstorrent_lock_ctl, out) == 12);
static_assert(sizeof(tenstorrent_map_peer_bar) == 40);
static_assert(sizeof(tenstorrent_unpin_pages) == 24);
static_assert(sizeof(tenstorrent_allocate_tlb) == 48);
static_assert(offsetof(tenstorrent_allocate_tlb, out.mmap_offset_uc) == 24);
static_assert(sizeof(tenstorrent_free_tlb) == 4);
static_assert(sizeof(tenstorrent_configure_tlb) == 48);
static_assert(offsetof(tenstorrent_configure_tlb, in.config.static_vc) == 28);
static_assert(sizeof(tenstorrent_set_noc_cleanup) == 32);
static_assert(offsetof(tenstorrent_set_noc_cleanup, addr) == 16);
static_assert(sizeof(tenstorrent_power_state) == 40);
static_assert(sizeof(tenstorrent_export_tlb_dmabuf) == 32);

inline constexpr uint16_t kVendorId = 0x1E52;
inline constexpr uint16_t kWormholeDeviceId = 0x401E;
inline constexpr uint16_t kBlackholeDeviceId = 0xB140;

inline constexpr uint16_t kMaxDmaBufSizeLog2 = 28;

// Where things lie in the device file. Each write-combining view is one stride above the uncached.
inline constexpr uint64_t kMmapStride = 1ULL << 36;
inline constexpr uint64_t kMmapBar0 = 0;
inline constexpr uint64_t kMmapBar2 = 2 * kMmapStride;
inline constexpr uint64_t kMmapBar4 = 4 * kMmapStride;
inline constexpr uint64_t kMmapTlbUc = 6 * kMmapStride;
inline constexpr uint64_t kMmapTlbWc = 7 * kMmapStride;
inline constexpr uint64_t kMmapDmaBuf = 0xF00ULL << 32;
inline constexpr uint64_t kMmapDmaBufStride = 1ULL << 32;

inline constexpr uint64_t kBar0Size = 0x2000'0000;  // BAR4's windows are mapped as if they followed
inline constexpr uint64_t kBar2Size = 0x10'0000;

}  // namespace devgate::drivers::tenstorrent
