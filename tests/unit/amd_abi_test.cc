// drivers/amd/abi.h and the profile `amdgpu` against the system's headers, which have ABI 1.11 in
// Debian 12. Each list is expanded twice: once with our names in scope, and once with the system's.
#include <cstddef>
#include <map>
#include <string>

#include "drivers/amd/abi.h"
#include "tests/unit/policies.h"

namespace {

struct Layout {
  size_t size = 0;
  std::map<std::string, std::pair<size_t, size_t>> fields;  // offset and width
};

using Numbers = std::map<std::string, uint32_t>;
using Layouts = std::map<std::string, Layout>;

#define NUMBER(name) {#name, static_cast<uint32_t>(name)}
#define F(member)                                                        \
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
  LAYOUT(kfd_ioctl_get_version_args, F(major_version), F(minor_version)), \
  LAYOUT(kfd_ioctl_create_queue_args, F(ring_base_address), F(write_pointer_address), \
    F(read_pointer_address), F(doorbell_offset), F(ring_size), F(gpu_id), F(queue_type), \
    F(queue_percentage), F(queue_priority), F(queue_id), F(eop_buffer_address), \
    F(eop_buffer_size), F(ctx_save_restore_address), F(ctx_save_restore_size), \
    F(ctl_stack_size)), \
  LAYOUT(kfd_ioctl_destroy_queue_args, F(queue_id), F(pad)), \
  LAYOUT(kfd_ioctl_update_queue_args, F(ring_base_address), F(queue_id), F(ring_size), \
    F(queue_percentage), F(queue_priority)), \
  LAYOUT(kfd_ioctl_set_cu_mask_args, F(queue_id), F(num_cu_mask), F(cu_mask_ptr)), \
  LAYOUT(kfd_ioctl_set_memory_policy_args, F(alternate_aperture_base), \
    F(alternate_aperture_size), F(gpu_id), F(default_policy), F(alternate_policy), F(pad)), \
  LAYOUT(kfd_ioctl_get_clock_counters_args, F(gpu_clock_counter), F(cpu_clock_counter), \
    F(system_clock_counter), F(system_clock_freq), F(gpu_id), F(pad)), \
  LAYOUT(kfd_process_device_apertures, F(lds_base), F(lds_limit), F(scratch_base), \
    F(scratch_limit), F(gpuvm_base), F(gpuvm_limit), F(gpu_id), F(pad)), \
  LAYOUT(kfd_ioctl_get_process_apertures_args, F(process_apertures), F(num_of_nodes), F(pad)), \
  LAYOUT(kfd_ioctl_get_process_apertures_new_args, F(kfd_process_device_apertures_ptr), \
    F(num_of_nodes), F(pad)), \
  LAYOUT(kfd_ioctl_set_scratch_backing_va_args, F(va_addr), F(gpu_id), F(pad)), \
  LAYOUT(kfd_ioctl_get_tile_config_args, F(tile_config_ptr), F(macro_tile_config_ptr), \
    F(num_tile_configs), F(num_macro_tile_configs), F(gpu_id), F(gb_addr_config), F(num_banks), \
    F(num_ranks)), \
  LAYOUT(kfd_ioctl_set_trap_handler_args, F(tba_addr), F(tma_addr), F(gpu_id), F(pad)), \
  LAYOUT(kfd_ioctl_acquire_vm_args, F(drm_fd), F(gpu_id)), \
  LAYOUT(kfd_ioctl_set_xnack_mode_args, F(xnack_enabled)), \
  LAYOUT(kfd_ioctl_create_event_args, F(event_page_offset), F(event_trigger_data), \
    F(event_type), F(auto_reset), F(node_id), F(event_id), F(event_slot_index)), \
  LAYOUT(kfd_ioctl_destroy_event_args, F(event_id), F(pad)), \
  LAYOUT(kfd_ioctl_set_event_args, F(event_id), F(pad)), \
  LAYOUT(kfd_ioctl_reset_event_args, F(event_id), F(pad)), \
  LAYOUT(kfd_memory_exception_failure, F(NotPresent), F(ReadOnly), F(NoExecute), F(imprecise)), \
  LAYOUT(kfd_hsa_memory_exception_data, F(failure), F(va), F(gpu_id), F(ErrorType)), \
  LAYOUT(kfd_hsa_hw_exception_data, F(reset_type), F(reset_cause), F(memory_lost), F(gpu_id)), \
  LAYOUT(kfd_event_data, F(memory_exception_data), F(hw_exception_data), F(kfd_event_data_ext), \
    F(event_id), F(pad)), \
  LAYOUT(kfd_ioctl_wait_events_args, F(events_ptr), F(num_events), F(wait_for_all), F(timeout), \
    F(wait_result)), \
  LAYOUT(kfd_ioctl_alloc_memory_of_gpu_args, F(va_addr), F(size), F(handle), F(mmap_offset), \
    F(gpu_id), F(flags)), \
  LAYOUT(kfd_ioctl_free_memory_of_gpu_args, F(handle)), \
  LAYOUT(kfd_ioctl_map_memory_to_gpu_args, F(handle), F(device_ids_array_ptr), F(n_devices), \
    F(n_success)), \
  LAYOUT(kfd_ioctl_unmap_memory_from_gpu_args, F(handle), F(device_ids_array_ptr), \
    F(n_devices), F(n_success)), \
  LAYOUT(kfd_ioctl_get_available_memory_args, F(available), F(gpu_id), F(pad)), \
  LAYOUT(drm_version, F(version_major), F(version_minor), F(version_patchlevel), F(name_len), \
    F(name), F(date_len), F(date), F(desc_len), F(desc)), \
  LAYOUT(drm_client, F(idx), F(auth), F(pid), F(uid), F(magic), F(iocs)), \
  LAYOUT(drm_amdgpu_info, F(return_pointer), F(return_size), F(query), \
    F(read_mmr_reg.dword_offset), F(read_mmr_reg.count), F(read_mmr_reg.instance), \
    F(read_mmr_reg.flags))
// clang-format on

}  // namespace

namespace devgate::amd {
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
}  // namespace devgate::amd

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
  const Numbers numbers = devgate::amd::our_numbers();
  for (const auto& number : system_numbers()) {
    INFO(number.first);
    CHECK(numbers.at(number.first) == number.second);
  }
  const Layouts layouts = devgate::amd::our_layouts();
  for (const auto& layout : system_layouts()) {
    INFO(layout.first);
    CHECK(layouts.at(layout.first).size == layout.second.size);
    CHECK(layouts.at(layout.first).fields == layout.second.fields);
  }
}

TEST_CASE("AMD: the profile matches the system's headers", "[amd]") {
  using devgate::Argument;
  const Loaded loaded(shipped(), "amdgpu");
  const Numbers requests = system_requests();
  for (const devgate::Ioctl& ioctl : loaded.policy().profile.ioctls) {
    INFO(ioctl.name);
    // The rest are newer or out of tree, and are named only to be refused.
    const bool described = ioctl.argument != Argument::kNone;
    if (described || requests.contains(ioctl.name)) CHECK(ioctl.request == requests.at(ioctl.name));
    if (!described) continue;

    const Layout layout = argument_of(ioctl.name);
    CHECK(ioctl.size == layout.size);
    CHECK(copies_in(ioctl.argument) == ((ioctl.request & IOC_IN) != 0));
    CHECK(copies_out(ioctl.argument) == ((ioctl.request & IOC_OUT) != 0));
    for (const devgate::Field& field : ioctl.fields) {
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
