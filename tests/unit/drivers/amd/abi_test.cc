// drivers/amd/common/abi.h and the profile `amdgpu` against the system's headers, which have
// ABI 1.11 in Debian 12. Each list is expanded twice: once with our names in scope, and once with
// the system's.
#include "drivers/amd/common/abi.h"

#include <cstddef>
#include <map>
#include <string>

#include "tests/unit/support/policies.h"

namespace {

struct Layout {
  size_t size = 0;
  std::map<std::string, std::pair<size_t, size_t>> fields;  // offset and width
};

using Numbers = std::map<std::string, uint32_t>;
using Layouts = std::map<std::string, Layout>;

#define NUMBER(name) {#name, static_cast<uint32_t>(name)}
#define FIELD(member)                                                    \
  {                                                                      \
    #member, { offsetof(Type, member), sizeof(decltype(Type{}.member)) } \
  }
#define LAYOUT(type, ...)                        \
  {#type, [] {                                   \
     using Type = type;                          \
     return Layout{sizeof(Type), {__VA_ARGS__}}; \
   }()}

// clang-format off
#define NUMBERS \
  NUMBER(KFD_IOCTL_MAJOR_VERSION), NUMBER(AMDKFD_IOC_GET_VERSION), \
  NUMBER(AMDKFD_IOC_DESTROY_QUEUE), NUMBER(AMDKFD_IOC_SET_MEMORY_POLICY), \
  NUMBER(AMDKFD_IOC_GET_CLOCK_COUNTERS), NUMBER(AMDKFD_IOC_GET_PROCESS_APERTURES), \
  NUMBER(AMDKFD_IOC_UPDATE_QUEUE), NUMBER(AMDKFD_IOC_CREATE_EVENT), \
  NUMBER(AMDKFD_IOC_DESTROY_EVENT), NUMBER(AMDKFD_IOC_SET_EVENT), NUMBER(AMDKFD_IOC_RESET_EVENT), \
  NUMBER(AMDKFD_IOC_WAIT_EVENTS), NUMBER(AMDKFD_IOC_SET_SCRATCH_BACKING_VA), \
  NUMBER(AMDKFD_IOC_GET_TILE_CONFIG), NUMBER(AMDKFD_IOC_SET_TRAP_HANDLER), \
  NUMBER(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW), NUMBER(AMDKFD_IOC_ACQUIRE_VM), \
  NUMBER(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU), NUMBER(AMDKFD_IOC_FREE_MEMORY_OF_GPU), \
  NUMBER(AMDKFD_IOC_MAP_MEMORY_TO_GPU), NUMBER(AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU), \
  NUMBER(AMDKFD_IOC_SET_CU_MASK), NUMBER(AMDKFD_IOC_SET_XNACK_MODE), \
  NUMBER(AMDKFD_IOC_AVAILABLE_MEMORY), NUMBER(KFD_IOC_QUEUE_TYPE_COMPUTE), \
  NUMBER(KFD_IOC_QUEUE_TYPE_SDMA), NUMBER(KFD_IOC_QUEUE_TYPE_COMPUTE_AQL), \
  NUMBER(KFD_IOC_QUEUE_TYPE_SDMA_XGMI), NUMBER(KFD_MAX_QUEUE_PERCENTAGE), \
  NUMBER(KFD_MAX_QUEUE_PRIORITY), NUMBER(KFD_IOC_CACHE_POLICY_COHERENT), \
  NUMBER(KFD_IOC_CACHE_POLICY_NONCOHERENT), NUMBER(NUM_OF_SUPPORTED_GPUS), \
  NUMBER(KFD_IOC_EVENT_SIGNAL), NUMBER(KFD_IOC_EVENT_NODECHANGE), \
  NUMBER(KFD_IOC_EVENT_DEVICESTATECHANGE), NUMBER(KFD_IOC_EVENT_HW_EXCEPTION), \
  NUMBER(KFD_IOC_EVENT_SYSTEM_EVENT), NUMBER(KFD_IOC_EVENT_DEBUG_EVENT), \
  NUMBER(KFD_IOC_EVENT_PROFILE_EVENT), NUMBER(KFD_IOC_EVENT_QUEUE_EVENT), \
  NUMBER(KFD_IOC_EVENT_MEMORY), NUMBER(KFD_IOC_WAIT_RESULT_COMPLETE), \
  NUMBER(KFD_IOC_WAIT_RESULT_TIMEOUT), NUMBER(KFD_IOC_WAIT_RESULT_FAIL), \
  NUMBER(KFD_SIGNAL_EVENT_LIMIT), NUMBER(KFD_IOC_ALLOC_MEM_FLAGS_VRAM), \
  NUMBER(KFD_IOC_ALLOC_MEM_FLAGS_GTT), NUMBER(KFD_IOC_ALLOC_MEM_FLAGS_USERPTR), \
  NUMBER(KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL), NUMBER(KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP), \
  NUMBER(KFD_IOC_ALLOC_MEM_FLAGS_UNCACHED), NUMBER(KFD_IOC_ALLOC_MEM_FLAGS_COHERENT), \
  NUMBER(KFD_IOC_ALLOC_MEM_FLAGS_AQL_QUEUE_MEM), NUMBER(KFD_IOC_ALLOC_MEM_FLAGS_NO_SUBSTITUTE), \
  NUMBER(KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC), NUMBER(KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE), \
  NUMBER(KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE), NUMBER(KFD_MMIO_REMAP_HDP_MEM_FLUSH_CNTL), \
  NUMBER(KFD_MMIO_REMAP_HDP_REG_FLUSH_CNTL), NUMBER(DRM_IOCTL_VERSION), \
  NUMBER(DRM_IOCTL_GET_CLIENT), NUMBER(DRM_IOCTL_AMDGPU_INFO), NUMBER(AMDGPU_INFO_ACCEL_WORKING), \
  NUMBER(AMDGPU_INFO_READ_MMR_REG), NUMBER(AMDGPU_INFO_DEV_INFO)

#define LAYOUTS \
  LAYOUT(kfd_ioctl_get_version_args, FIELD(major_version), FIELD(minor_version)), \
  LAYOUT(kfd_ioctl_create_queue_args, FIELD(ring_base_address), FIELD(write_pointer_address), \
    FIELD(read_pointer_address), FIELD(doorbell_offset), FIELD(ring_size), FIELD(gpu_id), FIELD(queue_type), \
    FIELD(queue_percentage), FIELD(queue_priority), FIELD(queue_id), FIELD(eop_buffer_address), \
    FIELD(eop_buffer_size), FIELD(ctx_save_restore_address), FIELD(ctx_save_restore_size), \
    FIELD(ctl_stack_size)), \
  LAYOUT(kfd_ioctl_destroy_queue_args, FIELD(queue_id), FIELD(pad)), \
  LAYOUT(kfd_ioctl_update_queue_args, FIELD(ring_base_address), FIELD(queue_id), FIELD(ring_size), \
    FIELD(queue_percentage), FIELD(queue_priority)), \
  LAYOUT(kfd_ioctl_set_cu_mask_args, FIELD(queue_id), FIELD(num_cu_mask), FIELD(cu_mask_ptr)), \
  LAYOUT(kfd_ioctl_set_memory_policy_args, FIELD(alternate_aperture_base), \
    FIELD(alternate_aperture_size), FIELD(gpu_id), FIELD(default_policy), FIELD(alternate_policy), FIELD(pad)), \
  LAYOUT(kfd_ioctl_get_clock_counters_args, FIELD(gpu_clock_counter), FIELD(cpu_clock_counter), \
    FIELD(system_clock_counter), FIELD(system_clock_freq), FIELD(gpu_id), FIELD(pad)), \
  LAYOUT(kfd_process_device_apertures, FIELD(lds_base), FIELD(lds_limit), FIELD(scratch_base), \
    FIELD(scratch_limit), FIELD(gpuvm_base), FIELD(gpuvm_limit), FIELD(gpu_id), FIELD(pad)), \
  LAYOUT(kfd_ioctl_get_process_apertures_args, FIELD(process_apertures), FIELD(num_of_nodes), FIELD(pad)), \
  LAYOUT(kfd_ioctl_get_process_apertures_new_args, FIELD(kfd_process_device_apertures_ptr), \
    FIELD(num_of_nodes), FIELD(pad)), \
  LAYOUT(kfd_ioctl_set_scratch_backing_va_args, FIELD(va_addr), FIELD(gpu_id), FIELD(pad)), \
  LAYOUT(kfd_ioctl_get_tile_config_args, FIELD(tile_config_ptr), FIELD(macro_tile_config_ptr), \
    FIELD(num_tile_configs), FIELD(num_macro_tile_configs), FIELD(gpu_id), FIELD(gb_addr_config), FIELD(num_banks), \
    FIELD(num_ranks)), \
  LAYOUT(kfd_ioctl_set_trap_handler_args, FIELD(tba_addr), FIELD(tma_addr), FIELD(gpu_id), FIELD(pad)), \
  LAYOUT(kfd_ioctl_acquire_vm_args, FIELD(drm_fd), FIELD(gpu_id)), \
  LAYOUT(kfd_ioctl_set_xnack_mode_args, FIELD(xnack_enabled)), \
  LAYOUT(kfd_ioctl_create_event_args, FIELD(event_page_offset), FIELD(event_trigger_data), \
    FIELD(event_type), FIELD(auto_reset), FIELD(node_id), FIELD(event_id), FIELD(event_slot_index)), \
  LAYOUT(kfd_ioctl_destroy_event_args, FIELD(event_id), FIELD(pad)), \
  LAYOUT(kfd_ioctl_set_event_args, FIELD(event_id), FIELD(pad)), \
  LAYOUT(kfd_ioctl_reset_event_args, FIELD(event_id), FIELD(pad)), \
  LAYOUT(kfd_memory_exception_failure, FIELD(NotPresent), FIELD(ReadOnly), FIELD(NoExecute), FIELD(imprecise)), \
  LAYOUT(kfd_hsa_memory_exception_data, FIELD(failure), FIELD(va), FIELD(gpu_id), FIELD(ErrorType)), \
  LAYOUT(kfd_hsa_hw_exception_data, FIELD(reset_type), FIELD(reset_cause), FIELD(memory_lost), FIELD(gpu_id)), \
  LAYOUT(kfd_event_data, FIELD(memory_exception_data), FIELD(hw_exception_data), FIELD(kfd_event_data_ext), \
    FIELD(event_id), FIELD(pad)), \
  LAYOUT(kfd_ioctl_wait_events_args, FIELD(events_ptr), FIELD(num_events), FIELD(wait_for_all), FIELD(timeout), \
    FIELD(wait_result)), \
  LAYOUT(kfd_ioctl_alloc_memory_of_gpu_args, FIELD(va_addr), FIELD(size), FIELD(handle), FIELD(mmap_offset), \
    FIELD(gpu_id), FIELD(flags)), \
  LAYOUT(kfd_ioctl_free_memory_of_gpu_args, FIELD(handle)), \
  LAYOUT(kfd_ioctl_map_memory_to_gpu_args, FIELD(handle), FIELD(device_ids_array_ptr), FIELD(n_devices), \
    FIELD(n_success)), \
  LAYOUT(kfd_ioctl_unmap_memory_from_gpu_args, FIELD(handle), FIELD(device_ids_array_ptr), \
    FIELD(n_devices), FIELD(n_success)), \
  LAYOUT(kfd_ioctl_get_available_memory_args, FIELD(available), FIELD(gpu_id), FIELD(pad)), \
  LAYOUT(drm_version, FIELD(version_major), FIELD(version_minor), FIELD(version_patchlevel), FIELD(name_len), \
    FIELD(name), FIELD(date_len), FIELD(date), FIELD(desc_len), FIELD(desc)), \
  LAYOUT(drm_client, FIELD(idx), FIELD(auth), FIELD(pid), FIELD(uid), FIELD(magic), FIELD(iocs)), \
  LAYOUT(drm_amdgpu_info, FIELD(return_pointer), FIELD(return_size), FIELD(query), \
    FIELD(read_mmr_reg.dword_offset), FIELD(read_mmr_reg.count), FIELD(read_mmr_reg.instance), \
    FIELD(read_mmr_reg.flags))
// clang-format on

}  // namespace

namespace devgate::drivers::amd {
namespace {

Numbers our_numbers() { return {NUMBERS}; }
Layouts our_layouts() { return {LAYOUTS}; }

// What 1.11 lacks. These figures were read in Linux 6.12's header.
constexpr uint32_t iowr(uint32_t nr, uint32_t size) { return 0xc000'4b00 | size << 16 | nr; }
static_assert(AMDKFD_IOC_CREATE_QUEUE == iowr(0x02, sizeof(kfd_ioctl_create_queue_args)));
static_assert(AMDKFD_IOC_EXPORT_DMABUF == iowr(0x24, sizeof(kfd_ioctl_export_dmabuf_args)));
static_assert(AMDKFD_IOC_RUNTIME_ENABLE == iowr(0x25, sizeof(kfd_ioctl_runtime_enable_args)));
static_assert(offsetof(kfd_ioctl_create_queue_args, sdma_engine_id) == 88);
static_assert(offsetof(kfd_ioctl_export_dmabuf_args, dmabuf_fd) == 12);
static_assert(offsetof(kfd_ioctl_runtime_enable_args, mode_mask) == 8);
static_assert(offsetof(kfd_event_data, signal_event_data.last_event_age) == 0);
static_assert(KFD_MIN_QUEUE_RING_SIZE == 1024 && KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID == 4);
static_assert(KFD_IOC_ALLOC_MEM_FLAGS_CONTIGUOUS == 0x80'0000);
static_assert(KFD_IOC_ALLOC_MEM_FLAGS_EXT_COHERENT == 0x100'0000);

}  // namespace
}  // namespace devgate::drivers::amd

// From here on the numbers' names are the system's macros.
#include <libdrm/amdgpu_drm.h>
#include <linux/kfd_ioctl.h>

namespace {

using namespace devgate::test;

Numbers system_numbers() { return {NUMBERS}; }

// With the two words that 1.17 appends to a queue's arguments.
Layouts system_layouts() {
  Layouts layouts{LAYOUTS};
  layouts.at("kfd_ioctl_create_queue_args").size = 96;
  return layouts;
}

// Every request of the profile that the system's headers know.
Numbers system_requests() {
  Numbers requests = system_numbers();
  requests.insert(
      {NUMBER(AMDKFD_IOC_DBG_REGISTER_DEPRECATED), NUMBER(AMDKFD_IOC_DBG_UNREGISTER_DEPRECATED),
       NUMBER(AMDKFD_IOC_DBG_ADDRESS_WATCH_DEPRECATED),
       NUMBER(AMDKFD_IOC_DBG_WAVE_CONTROL_DEPRECATED), NUMBER(AMDKFD_IOC_GET_QUEUE_WAVE_STATE),
       NUMBER(AMDKFD_IOC_GET_DMABUF_INFO), NUMBER(AMDKFD_IOC_IMPORT_DMABUF),
       NUMBER(AMDKFD_IOC_ALLOC_QUEUE_GWS), NUMBER(AMDKFD_IOC_SMI_EVENTS), NUMBER(AMDKFD_IOC_SVM),
       NUMBER(AMDKFD_IOC_CRIU_OP)});
  requests["AMDKFD_IOC_CREATE_QUEUE"] = (AMDKFD_IOC_CREATE_QUEUE & ~IOCSIZE_MASK) | 96 << 16;
  requests["AMDKFD_IOC_EXPORT_DMABUF"] = 0xc010'4b24;
  requests["AMDKFD_IOC_RUNTIME_ENABLE"] = 0xc010'4b25;
  return requests;
}

Layout argument_of(const std::string& request) {
  static const std::map<std::string, std::string> kIrregular{
      {"AMDKFD_IOC_AVAILABLE_MEMORY", "kfd_ioctl_get_available_memory_args"},
      {"DRM_IOCTL_VERSION", "drm_version"},
      {"DRM_IOCTL_GET_CLIENT", "drm_client"},
      {"DRM_IOCTL_AMDGPU_INFO", "drm_amdgpu_info"}};
  if (request == "AMDKFD_IOC_EXPORT_DMABUF") {
    return {16, {{"handle", {0, 8}}, {"flags", {8, 4}}, {"dmabuf_fd", {12, 4}}}};
  }
  if (request == "AMDKFD_IOC_RUNTIME_ENABLE") {
    return {16, {{"r_debug", {0, 8}}, {"mode_mask", {8, 4}}, {"capabilities_mask", {12, 4}}}};
  }
  if (kIrregular.contains(request)) return system_layouts().at(kIrregular.at(request));
  std::string stem = request.substr(std::string_view("AMDKFD_IOC_").size());
  for (char& letter : stem) letter = static_cast<char>(std::tolower(letter));
  Layout layout = system_layouts().at("kfd_ioctl_" + stem + "_args");
  if (stem == "create_queue") layout.fields.insert({{"sdma_engine_id", {88, 4}}, {"pad", {92, 4}}});
  return layout;
}

TEST_CASE("AMD: the declarations match the system's headers", "[amd]") {
  const Numbers numbers = devgate::drivers::amd::our_numbers();
  for (const auto& number : system_numbers()) {
    INFO(number.first);
    CHECK(numbers.at(number.first) == number.second);
  }
  const Layouts layouts = devgate::drivers::amd::our_layouts();
  for (const auto& layout : system_layouts()) {
    INFO(layout.first);
    CHECK(layouts.at(layout.first).size == layout.second.size);
    CHECK(layouts.at(layout.first).fields == layout.second.fields);
  }
}

TEST_CASE("AMD: the profile matches the system's headers", "[amd]") {
  using devgate::policy::Argument;
  const Loaded loaded(shipped(), "amdgpu");
  const Numbers requests = system_requests();
  for (const devgate::policy::Ioctl& ioctl : loaded.policy().profile.ioctls) {
    INFO(ioctl.name);
    // The rest are newer or out of tree, and are named only to be refused.
    const bool described = ioctl.argument != Argument::kNone;
    if (described || requests.contains(ioctl.name)) CHECK(ioctl.request == requests.at(ioctl.name));
    if (!described) continue;

    const Layout layout = argument_of(ioctl.name);
    CHECK(ioctl.size == layout.size);
    CHECK(copies_in(ioctl.argument) == ((ioctl.request & IOC_IN) != 0));
    CHECK(copies_out(ioctl.argument) == ((ioctl.request & IOC_OUT) != 0));
    for (const devgate::policy::Field& field : ioctl.fields) {
      INFO(field.name);
      const bool nested = !layout.fields.contains(field.name);
      CHECK(std::pair(field.offset, field.width) ==
            layout.fields.at(nested ? "read_mmr_reg." + field.name : field.name));
    }
  }

  const auto element_size = [&](std::string_view name) {
    return loaded.ioctl(name).pointers.at(0).element_size;
  };
  CHECK(element_size("AMDKFD_IOC_WAIT_EVENTS") == sizeof(kfd_event_data));
  CHECK(element_size("AMDKFD_IOC_GET_PROCESS_APERTURES_NEW") ==
        sizeof(kfd_process_device_apertures));
}

}  // namespace
