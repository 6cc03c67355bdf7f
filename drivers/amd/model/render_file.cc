// A render node: what libdrm asks of it, and mappings of buffers. Any process may use the file.
#include <array>
#include <string_view>

#include "drivers/amd/model/argument.h"
#include "drivers/amd/model/files.h"

namespace devgate::drivers::amd::model {
namespace {

constexpr uint32_t kDrmType = 0x64;
constexpr uint32_t kFirstDriverNr = 0x40;
constexpr uint32_t kLastDriverNr = 0x55;

// The start of drm_amdgpu_info_device. The rest is left at zero.
struct DeviceInfo {
  uint32_t device_id = 0;
  uint32_t chip_rev = 0;
  uint32_t external_rev = 0;
  uint32_t pci_rev = 0;
  uint32_t family = 141;  // AMDGPU_FAMILY_AI
  uint32_t num_shader_engines = 0;
  uint32_t num_shader_arrays_per_engine = 1;
  uint32_t gpu_counter_freq = 25'000;  // kHz, like the next two
  uint64_t max_engine_clock = 0;
  uint64_t max_memory_clock = 0;
  uint32_t cu_active_number = 0;
  std::array<uint32_t, 23> masks_and_flags{};
  uint64_t virtual_address_offset = kGpuVmAperture.start;
  uint64_t virtual_address_max = kGpuVmAperture.end;
  uint32_t virtual_address_alignment = kPageSize;
  uint32_t pte_fragment_size = 2 << 20;
  uint32_t gart_page_size = kPageSize;
  std::array<uint32_t, 49> rest{};
};
static_assert(sizeof(DeviceInfo) == 368);

SysResult<> copy_at_most(ModelHost& host, uint64_t address, uint64_t room,
                         std::span<const std::byte> bytes) {
  return host.copy_to_user(address, bytes.first(std::min<uint64_t>(room, bytes.size())));
}

SysResult<> serve(Machine& machine, drm_version& args) {
  const auto give = [&](uint64_t address, uint64_t& length, std::string_view text) -> SysResult<> {
    const uint64_t room = std::exchange(length, text.size());
    if (room == 0 || address == 0) return {};
    return copy_at_most(machine.host, address, room, std::as_bytes(std::span(text)));
  };
  args.version_major = 3;
  args.version_minor = machine.has(KFD_IOCTL_MINOR_VERSION) ? 61 : 49;
  args.version_patchlevel = 0;
  TRY(give(args.name, args.name_len, "amdgpu"));
  TRY(give(args.date, args.date_len, "20150101"));
  return give(args.desc, args.desc_len, "AMD GPU model");
}

SysResult<> serve(Machine& machine, drm_amdgpu_info& args) {
  if (args.return_size == 0 || args.return_pointer == 0) return fail(EINVAL);
  const auto give = [&](auto value) {
    return copy_at_most(machine.host, args.return_pointer, args.return_size, bytes_in(value));
  };
  const Spec& spec = machine.spec;
  switch (args.query) {
    case AMDGPU_INFO_ACCEL_WORKING:
      return give(uint32_t{1});
    case AMDGPU_INFO_READ_MMR_REG:
      if (args.read_mmr_reg.dword_offset != mmGB_ADDR_CONFIG || args.read_mmr_reg.count != 1) {
        return fail(EFAULT);
      }
      return give(kGbAddrConfig);
    case AMDGPU_INFO_DEV_INFO:
      return give(DeviceInfo{.device_id = spec.device_id,
                             .pci_rev = spec.pci_revision,
                             .num_shader_engines = spec.array_count / spec.num_xcc,
                             .max_engine_clock = uint64_t{spec.engine_megahertz} * 1000,
                             .max_memory_clock = uint64_t{spec.memory_megahertz} * 1000,
                             .cu_active_number = spec.compute_units});
    default:
      return fail(EINVAL);
  }
}

class RenderFile final : public DriverFile {
 public:
  RenderFile(Machine& machine, size_t gpu)
      : machine_(machine),
        number_(machine.next_file_number++),
        state_(std::make_shared<RenderState>(RenderState{gpu})) {
    machine.render_files[number_] = state_;
  }
  RenderFile(const RenderFile&) = delete;
  RenderFile& operator=(const RenderFile&) = delete;
  ~RenderFile() override {
    const std::scoped_lock lock(machine_.mutex);
    machine_.render_files.erase(number_);
  }

  int number() const override { return static_cast<int>(number_); }

  SysResult<int64_t> ioctl(uint32_t request, uint64_t argument) override {
    const std::scoped_lock lock(machine_.mutex);
    machine_.note_call(Call::Kind::kRenderIoctl, nr_of(request));
    machine_.note_gpu_id(gpu_id_of(state_->gpu));
    TRY(dispatch(request, argument));
    return 0;
  }

  SysResult<std::vector<Pages>> pages(Extent offsets, Access /*access*/) override {
    const std::scoped_lock lock(machine_.mutex);
    machine_.note_call(Call::Kind::kRenderMmap, 0);
    machine_.note_gpu_id(gpu_id_of(state_->gpu));
    const Buffer& buffer = *TRY(buffer_at(offsets));
    if (buffer.kind == Buffer::Kind::kUserptr) return fail(EPERM);
    if (!buffer.memory) return {};  // registers: every touch is a SIGBUS
    return std::vector<Pages>{{offsets, buffer.memory->descriptor(), 0, buffer.memory}};
  }

 private:
  SysResult<> dispatch(uint32_t request, uint64_t argument) {
    if (((request >> 8) & 0xff) != kDrmType) return fail(ENOTTY);
    switch (nr_of(request)) {
      case nr_of(DRM_IOCTL_VERSION):
        return call<drm_version>(DRM_IOCTL_VERSION, request, argument);
      case nr_of(DRM_IOCTL_GET_CLIENT):
        return fail(EACCES);  // only a primary node answers it
      case nr_of(DRM_IOCTL_AMDGPU_INFO):
        return call<drm_amdgpu_info>(DRM_IOCTL_AMDGPU_INFO, request, argument);
      default:
        if (nr_of(request) < kFirstDriverNr || nr_of(request) > kLastDriverNr) return fail(EINVAL);
        machine_.journal.record(Harm::kUnaccountedRenderCall);
        return {};
    }
  }

  // A render node copies in a direction only if both the caller and the driver specify it.
  template <class Args>
  SysResult<> call(uint32_t own_request, uint32_t request, uint64_t argument) {
    return with_argument<Args>(machine_.host, request, own_request & request, argument,
                               [&](Args& args) { return serve(machine_, args); });
  }

  SysResult<const Buffer*> buffer_at(Extent offsets) const {
    for (const auto& [process, context] : machine_.contexts) {
      const ProcessDevice& device = context->devices.at(state_->gpu);
      for (const auto& [index, buffer] : device.buffers) {
        if (buffer.mmap_offset != offsets.start || offsets.length() > buffer.size) continue;
        if (device.render_file != state_) return fail(EACCES);
        return &buffer;
      }
    }
    return fail(EINVAL);
  }

  Machine& machine_;
  uint32_t number_;
  std::shared_ptr<RenderState> state_;
};

}  // namespace

std::unique_ptr<DriverFile> open_render_node(Machine& machine, size_t gpu) {
  return std::make_unique<RenderFile>(machine, gpu);
}

}  // namespace devgate::drivers::amd::model
