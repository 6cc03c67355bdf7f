// The interface of AMD's compute driver (KFD, ABI 1.17) and the few requests to a render node
// that its runtime makes, for x86-64. The system's headers define the same names as macros, so a
// file cannot include both.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace devgate::drivers::amd {

// The driver chooses the handler by the request's number alone.
constexpr uint32_t nr_of(uint32_t request) { return request & 0xff; }

// The first minor versions with a feature.
inline constexpr uint32_t kMinorWithDmabufExport = 12;
inline constexpr uint32_t kMinorWithRuntimeEnable = 13;
inline constexpr uint32_t kMinorWithEventAge = 14;
inline constexpr uint32_t kMinorWithSdmaEngineId = 17;

// An offset into /dev/kfd holds a type in bits 63:62 and a gpu_id in bits 61:46.
enum class MmapType : uint8_t { kMmio, kReservedMemory, kEvents, kDoorbell };
constexpr uint64_t mmap_offset_of(MmapType type, uint32_t gpu_id) {
  return uint64_t{static_cast<uint8_t>(type)} << 62 | uint64_t{gpu_id & 0xffff} << 46;
}
constexpr MmapType mmap_type_of(uint64_t offset) { return static_cast<MmapType>(offset >> 62); }
constexpr uint32_t mmap_gpu_id_of(uint64_t offset) { return (offset >> 46) & 0xffff; }

inline constexpr uint64_t kDoorbellBytes = 8192;  // a process's on one GPU: 1024 of 8 bytes
inline constexpr uint64_t kMmioBytes = 4096;
inline constexpr uint32_t kWaitForever = 0xffff'ffff;

// NOLINTBEGIN(readability-identifier-naming): the kernel's spelling

inline constexpr uint32_t KFD_IOCTL_MAJOR_VERSION = 1;
inline constexpr uint32_t KFD_IOCTL_MINOR_VERSION = 17;

inline constexpr uint32_t AMDKFD_IOC_GET_VERSION = 0x8008'4b01;
inline constexpr uint32_t AMDKFD_IOC_CREATE_QUEUE = 0xc060'4b02;  // 0xc058'4b02 before 1.17
inline constexpr uint32_t AMDKFD_IOC_DESTROY_QUEUE = 0xc008'4b03;
inline constexpr uint32_t AMDKFD_IOC_SET_MEMORY_POLICY = 0x4020'4b04;
inline constexpr uint32_t AMDKFD_IOC_GET_CLOCK_COUNTERS = 0xc028'4b05;
inline constexpr uint32_t AMDKFD_IOC_GET_PROCESS_APERTURES = 0x8190'4b06;
inline constexpr uint32_t AMDKFD_IOC_UPDATE_QUEUE = 0x4018'4b07;
inline constexpr uint32_t AMDKFD_IOC_CREATE_EVENT = 0xc020'4b08;
inline constexpr uint32_t AMDKFD_IOC_DESTROY_EVENT = 0x4008'4b09;
inline constexpr uint32_t AMDKFD_IOC_SET_EVENT = 0x4008'4b0a;
inline constexpr uint32_t AMDKFD_IOC_RESET_EVENT = 0x4008'4b0b;
inline constexpr uint32_t AMDKFD_IOC_WAIT_EVENTS = 0xc018'4b0c;
inline constexpr uint32_t AMDKFD_IOC_SET_SCRATCH_BACKING_VA = 0xc010'4b11;
inline constexpr uint32_t AMDKFD_IOC_GET_TILE_CONFIG = 0xc028'4b12;
inline constexpr uint32_t AMDKFD_IOC_SET_TRAP_HANDLER = 0x4018'4b13;
inline constexpr uint32_t AMDKFD_IOC_GET_PROCESS_APERTURES_NEW = 0xc010'4b14;
inline constexpr uint32_t AMDKFD_IOC_ACQUIRE_VM = 0x4008'4b15;
inline constexpr uint32_t AMDKFD_IOC_ALLOC_MEMORY_OF_GPU = 0xc028'4b16;
inline constexpr uint32_t AMDKFD_IOC_FREE_MEMORY_OF_GPU = 0x4008'4b17;
inline constexpr uint32_t AMDKFD_IOC_MAP_MEMORY_TO_GPU = 0xc018'4b18;
inline constexpr uint32_t AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU = 0xc018'4b19;
inline constexpr uint32_t AMDKFD_IOC_SET_CU_MASK = 0x4010'4b1a;
inline constexpr uint32_t AMDKFD_IOC_SET_XNACK_MODE = 0xc004'4b21;
inline constexpr uint32_t AMDKFD_IOC_AVAILABLE_MEMORY = 0xc010'4b23;
inline constexpr uint32_t AMDKFD_IOC_EXPORT_DMABUF = 0xc010'4b24;
inline constexpr uint32_t AMDKFD_IOC_RUNTIME_ENABLE = 0xc010'4b25;

struct kfd_ioctl_get_version_args {
  uint32_t major_version = 0;
  uint32_t minor_version = 0;
};

// Queues.

inline constexpr uint32_t KFD_IOC_QUEUE_TYPE_COMPUTE = 0;
inline constexpr uint32_t KFD_IOC_QUEUE_TYPE_SDMA = 1;
inline constexpr uint32_t KFD_IOC_QUEUE_TYPE_COMPUTE_AQL = 2;
inline constexpr uint32_t KFD_IOC_QUEUE_TYPE_SDMA_XGMI = 3;
inline constexpr uint32_t KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID = 4;
inline constexpr uint32_t KFD_MAX_QUEUE_PERCENTAGE = 100;
inline constexpr uint32_t KFD_MAX_QUEUE_PRIORITY = 15;
inline constexpr uint32_t KFD_MIN_QUEUE_RING_SIZE = 1024;

struct kfd_ioctl_create_queue_args {
  uint64_t ring_base_address = 0;
  uint64_t write_pointer_address = 0;
  uint64_t read_pointer_address = 0;
  uint64_t doorbell_offset = 0;
  uint32_t ring_size = 0;
  uint32_t gpu_id = 0;
  uint32_t queue_type = 0;
  uint32_t queue_percentage = 0;  // in the low byte; the next one names an XCC
  uint32_t queue_priority = 0;
  uint32_t queue_id = 0;
  uint64_t eop_buffer_address = 0;
  uint64_t eop_buffer_size = 0;
  uint64_t ctx_save_restore_address = 0;
  uint32_t ctx_save_restore_size = 0;
  uint32_t ctl_stack_size = 0;
  uint32_t sdma_engine_id = 0;
  uint32_t pad = 0;
};

struct kfd_ioctl_destroy_queue_args {
  uint32_t queue_id = 0;
  uint32_t pad = 0;
};

struct kfd_ioctl_update_queue_args {
  uint64_t ring_base_address = 0;
  uint32_t queue_id = 0;
  uint32_t ring_size = 0;
  uint32_t queue_percentage = 0;
  uint32_t queue_priority = 0;
};

struct kfd_ioctl_set_cu_mask_args {
  uint32_t queue_id = 0;
  uint32_t num_cu_mask = 0;  // in bits
  uint64_t cu_mask_ptr = 0;
};

// A process and its GPUs.

inline constexpr uint32_t KFD_IOC_CACHE_POLICY_COHERENT = 0;
inline constexpr uint32_t KFD_IOC_CACHE_POLICY_NONCOHERENT = 1;
inline constexpr uint32_t NUM_OF_SUPPORTED_GPUS = 7;
inline constexpr uint32_t KFD_RUNTIME_ENABLE_MODE_ENABLE_MASK = 1;
inline constexpr uint32_t KFD_RUNTIME_ENABLE_MODE_TTMP_SAVE_MASK = 2;

struct kfd_ioctl_set_memory_policy_args {
  uint64_t alternate_aperture_base = 0;
  uint64_t alternate_aperture_size = 0;
  uint32_t gpu_id = 0;
  uint32_t default_policy = 0;
  uint32_t alternate_policy = 0;
  uint32_t pad = 0;
};

struct kfd_ioctl_get_clock_counters_args {
  uint64_t gpu_clock_counter = 0;
  uint64_t cpu_clock_counter = 0;
  uint64_t system_clock_counter = 0;
  uint64_t system_clock_freq = 0;
  uint32_t gpu_id = 0;
  uint32_t pad = 0;
};

struct kfd_process_device_apertures {
  uint64_t lds_base = 0;
  uint64_t lds_limit = 0;
  uint64_t scratch_base = 0;
  uint64_t scratch_limit = 0;
  uint64_t gpuvm_base = 0;
  uint64_t gpuvm_limit = 0;
  uint32_t gpu_id = 0;
  uint32_t pad = 0;
};

struct kfd_ioctl_get_process_apertures_args {
  std::array<kfd_process_device_apertures, NUM_OF_SUPPORTED_GPUS> process_apertures{};
  uint32_t num_of_nodes = 0;
  uint32_t pad = 0;
};

struct kfd_ioctl_get_process_apertures_new_args {
  uint64_t kfd_process_device_apertures_ptr = 0;
  uint32_t num_of_nodes = 0;  // 0 asks for the count
  uint32_t pad = 0;
};

struct kfd_ioctl_set_scratch_backing_va_args {
  uint64_t va_addr = 0;
  uint32_t gpu_id = 0;
  uint32_t pad = 0;
};

struct kfd_ioctl_get_tile_config_args {
  uint64_t tile_config_ptr = 0;
  uint64_t macro_tile_config_ptr = 0;
  uint32_t num_tile_configs = 0;
  uint32_t num_macro_tile_configs = 0;
  uint32_t gpu_id = 0;
  uint32_t gb_addr_config = 0;
  uint32_t num_banks = 0;
  uint32_t num_ranks = 0;
};

struct kfd_ioctl_set_trap_handler_args {
  uint64_t tba_addr = 0;
  uint64_t tma_addr = 0;
  uint32_t gpu_id = 0;
  uint32_t pad = 0;
};

struct kfd_ioctl_acquire_vm_args {
  uint32_t drm_fd = 0;
  uint32_t gpu_id = 0;
};

struct kfd_ioctl_set_xnack_mode_args {
  int32_t xnack_enabled = 0;  // negative asks
};

struct kfd_ioctl_runtime_enable_args {
  uint64_t r_debug = 0;
  uint32_t mode_mask = 0;
  uint32_t capabilities_mask = 0;
};

// Events.

inline constexpr uint32_t KFD_IOC_EVENT_SIGNAL = 0;
inline constexpr uint32_t KFD_IOC_EVENT_NODECHANGE = 1;
inline constexpr uint32_t KFD_IOC_EVENT_DEVICESTATECHANGE = 2;
inline constexpr uint32_t KFD_IOC_EVENT_HW_EXCEPTION = 3;
inline constexpr uint32_t KFD_IOC_EVENT_SYSTEM_EVENT = 4;
inline constexpr uint32_t KFD_IOC_EVENT_DEBUG_EVENT = 5;
inline constexpr uint32_t KFD_IOC_EVENT_PROFILE_EVENT = 6;
inline constexpr uint32_t KFD_IOC_EVENT_QUEUE_EVENT = 7;
inline constexpr uint32_t KFD_IOC_EVENT_MEMORY = 8;
inline constexpr uint32_t KFD_IOC_WAIT_RESULT_COMPLETE = 0;
inline constexpr uint32_t KFD_IOC_WAIT_RESULT_TIMEOUT = 1;
inline constexpr uint32_t KFD_IOC_WAIT_RESULT_FAIL = 2;
inline constexpr uint32_t KFD_SIGNAL_EVENT_LIMIT = 4096;  // the event page has 8 bytes for each

struct kfd_ioctl_create_event_args {
  uint64_t event_page_offset = 0;  // in: the event page's handle, once; out: an offset
  uint32_t event_trigger_data = 0;
  uint32_t event_type = 0;
  uint32_t auto_reset = 0;
  uint32_t node_id = 0;
  uint32_t event_id = 0;
  uint32_t event_slot_index = 0;
};

struct kfd_ioctl_destroy_event_args {
  uint32_t event_id = 0;
  uint32_t pad = 0;
};

struct kfd_ioctl_set_event_args {
  uint32_t event_id = 0;
  uint32_t pad = 0;
};

struct kfd_ioctl_reset_event_args {
  uint32_t event_id = 0;
  uint32_t pad = 0;
};

struct kfd_memory_exception_failure {
  uint32_t NotPresent = 0;
  uint32_t ReadOnly = 0;
  uint32_t NoExecute = 0;
  uint32_t imprecise = 0;
};

struct kfd_hsa_memory_exception_data {
  kfd_memory_exception_failure failure;
  uint64_t va = 0;
  uint32_t gpu_id = 0;
  uint32_t ErrorType = 0;
};

struct kfd_hsa_hw_exception_data {
  uint32_t reset_type = 0;
  uint32_t reset_cause = 0;
  uint32_t memory_lost = 0;
  uint32_t gpu_id = 0;
};

struct kfd_hsa_signal_event_data {
  uint64_t last_event_age = 0;
};

struct kfd_event_data {
  union {  // by the event's type
    kfd_hsa_memory_exception_data memory_exception_data{};
    kfd_hsa_hw_exception_data hw_exception_data;
    kfd_hsa_signal_event_data signal_event_data;
  };
  uint64_t kfd_event_data_ext = 0;  // never followed
  uint32_t event_id = 0;
  uint32_t pad = 0;
};

struct kfd_ioctl_wait_events_args {
  uint64_t events_ptr = 0;
  uint32_t num_events = 0;
  uint32_t wait_for_all = 0;
  uint32_t timeout = 0;  // in milliseconds
  uint32_t wait_result = 0;
};

// Memory.

inline constexpr uint32_t KFD_IOC_ALLOC_MEM_FLAGS_VRAM = 1U << 0;
inline constexpr uint32_t KFD_IOC_ALLOC_MEM_FLAGS_GTT = 1U << 1;
inline constexpr uint32_t KFD_IOC_ALLOC_MEM_FLAGS_USERPTR = 1U << 2;
inline constexpr uint32_t KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL = 1U << 3;
inline constexpr uint32_t KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP = 1U << 4;
inline constexpr uint32_t KFD_IOC_ALLOC_MEM_FLAGS_CONTIGUOUS = 1U << 23;
inline constexpr uint32_t KFD_IOC_ALLOC_MEM_FLAGS_EXT_COHERENT = 1U << 24;
inline constexpr uint32_t KFD_IOC_ALLOC_MEM_FLAGS_UNCACHED = 1U << 25;
inline constexpr uint32_t KFD_IOC_ALLOC_MEM_FLAGS_COHERENT = 1U << 26;
inline constexpr uint32_t KFD_IOC_ALLOC_MEM_FLAGS_AQL_QUEUE_MEM = 1U << 27;
inline constexpr uint32_t KFD_IOC_ALLOC_MEM_FLAGS_NO_SUBSTITUTE = 1U << 28;
inline constexpr uint32_t KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC = 1U << 29;
inline constexpr uint32_t KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE = 1U << 30;
inline constexpr uint32_t KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE = 1U << 31;

// Registers in the MMIO page.
inline constexpr uint32_t KFD_MMIO_REMAP_HDP_MEM_FLUSH_CNTL = 0;
inline constexpr uint32_t KFD_MMIO_REMAP_HDP_REG_FLUSH_CNTL = 4;

struct kfd_ioctl_alloc_memory_of_gpu_args {
  uint64_t va_addr = 0;
  uint64_t size = 0;
  uint64_t handle = 0;       // the gpu_id in its upper half
  uint64_t mmap_offset = 0;  // in: the caller's address, with USERPTR
  uint32_t gpu_id = 0;
  uint32_t flags = 0;
};

struct kfd_ioctl_free_memory_of_gpu_args {
  uint64_t handle = 0;
};

struct kfd_ioctl_map_memory_to_gpu_args {
  uint64_t handle = 0;
  uint64_t device_ids_array_ptr = 0;
  uint32_t n_devices = 0;
  uint32_t n_success = 0;  // in: where to resume
};

struct kfd_ioctl_unmap_memory_from_gpu_args {
  uint64_t handle = 0;
  uint64_t device_ids_array_ptr = 0;
  uint32_t n_devices = 0;
  uint32_t n_success = 0;
};

struct kfd_ioctl_get_available_memory_args {
  uint64_t available = 0;
  uint32_t gpu_id = 0;
  uint32_t pad = 0;
};

struct kfd_ioctl_export_dmabuf_args {
  uint64_t handle = 0;
  uint32_t flags = 0;  // of the descriptor
  uint32_t dmabuf_fd = 0;
};

// The render node.

inline constexpr uint32_t DRM_IOCTL_VERSION = 0xc040'6400;
inline constexpr uint32_t DRM_IOCTL_GET_CLIENT = 0xc028'6405;
inline constexpr uint32_t DRM_IOCTL_AMDGPU_INFO = 0x4020'6445;  // writes through its pointer

inline constexpr uint32_t AMDGPU_INFO_ACCEL_WORKING = 0x00;
inline constexpr uint32_t AMDGPU_INFO_READ_MMR_REG = 0x15;
inline constexpr uint32_t AMDGPU_INFO_DEV_INFO = 0x16;
inline constexpr uint32_t mmGB_ADDR_CONFIG = 0x263e;  // the register that libdrm reads

struct drm_version {
  int32_t version_major = 0;
  int32_t version_minor = 0;
  int32_t version_patchlevel = 0;
  uint32_t pad = 0;       // unnamed in the kernel
  uint64_t name_len = 0;  // in: the room; out: the whole length
  uint64_t name = 0;
  uint64_t date_len = 0;
  uint64_t date = 0;
  uint64_t desc_len = 0;
  uint64_t desc = 0;
};

struct drm_client {
  int32_t idx = 0;
  int32_t auth = 0;
  uint64_t pid = 0;
  uint64_t uid = 0;
  uint64_t magic = 0;
  uint64_t iocs = 0;
};

struct drm_amdgpu_info {
  uint64_t return_pointer = 0;
  uint32_t return_size = 0;
  uint32_t query = 0;
  struct {  // one member of a union; the other queries above take no argument
    uint32_t dword_offset = 0;
    uint32_t count = 0;
    uint32_t instance = 0;
    uint32_t flags = 0;
  } read_mmr_reg;
};

// NOLINTEND(readability-identifier-naming)

}  // namespace devgate::drivers::amd
