#include "drivers/nvidia/guard/guard.h"

#include <fmt/core.h>

#include "drivers/nvidia/common/nodes.h"
#include "drivers/nvidia/guard/handlers.h"
#include "drivers/nvidia/guard/rules.h"

namespace devgate::drivers::nvidia::guard {
namespace {

// The first caller sets the block size for the whole host, so only the host's own value is allowed.
Checked<Disposition> set_memblock_size(Call& call) {
  const uint64_t size = TRY(call.argument.at("memblock_size")).load();
  return size != 0 && size == call.sandbox.memblock_size ? Disposition::kForward
                                                         : Disposition::kAnswered;
}

// The guard answers this control itself. It would limit the whole GPU's clocks, but CUDA does not
// start if it fails.
Checked<Disposition> limit_clocks(Call& /*call*/) { return Disposition::kAnswered; }

Handler handler_named(std::string_view name) {
  static const std::map<std::string_view, Handler> handlers{
      {"NV_ESC_CARD_INFO", &list_cards},
      {"NV_ESC_REGISTER_FD", &register_file},
      {"NV_ESC_RM_ALLOC", &allocate},
      {"NV_ESC_RM_DUP_OBJECT", &duplicate},
      {"NV_ESC_RM_FREE", &free_object},
      {"NV_ESC_RM_MAP_MEMORY", &map_memory},
      {"NV_ESC_RM_SHARE", &share},
      {"NV_ESC_RM_VID_HEAP_CONTROL", &allocate_from_heap},
      {"NV_ESC_SYS_PARAMS", &set_memblock_size},
      {"NV01_MEMORY_SYSTEM_OS_DESCRIPTOR", &pin},
      {"NV0000_CTRL_CMD_CLIENT_SET_INHERITED_SHARE_POLICY", &share},
      {"NV0000_CTRL_CMD_CLIENT_SHARE_OBJECT", &share},
      {"NV0000_CTRL_CMD_GPU_GET_ACTIVE_DEVICE_IDS", &list_active_devices},
      {"NV0000_CTRL_CMD_GPU_GET_ATTACHED_IDS", &list_gpu_ids},
      {"NV0000_CTRL_CMD_GPU_GET_DEVICE_IDS", &list_device_instances},
      {"NV0000_CTRL_CMD_GPU_GET_ID_INFO", &describe_gpu},
      {"NV0000_CTRL_CMD_GPU_GET_ID_INFO_V2", &describe_gpu},
      {"NV0000_CTRL_CMD_GPU_GET_PROBED_IDS", &list_gpu_ids},
      {"NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECT_TO_FD", &export_object},
      {"NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECTS_TO_FD", &export_objects},
      {"NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_FROM_FD", &import_object},
      {"NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECTS_FROM_FD", &import_objects},
      {"NV0000_CTRL_CMD_SYNC_GPU_BOOST_GROUP_INFO", &list_boost_groups},
      {"NV0080_CTRL_CMD_PERF_CUDA_LIMIT_SET_CONTROL", &limit_clocks},
      {"NV2080_CTRL_CMD_GPU_GET_PID_INFO", &describe_processes},
      {"NV2080_CTRL_CMD_GPU_GET_PIDS", &list_processes},
      {"UVM_CREATE_EXTERNAL_RANGE", &create_range},
      {"UVM_FREE", &free_range},
      {"UVM_INITIALIZE", &initialize_uvm},
      {"UVM_MAP_EXTERNAL_ALLOCATION", &map_in_range},
  };
  const auto found = handlers.find(name.substr(0, name.find('/')));
  return found == handlers.end() ? nullptr : found->second;
}

// A case with no handler of its own uses its request's handler.
Handler handler_of(const policy::Ioctl& ioctl) {
  const Handler own = handler_named(ioctl.name);
  return own == nullptr && ioctl.selected ? handler_named(ioctl.selected->of) : own;
}

Checked<> check_role(const policy::Member& member, const Fields& fields, Sandbox& sandbox) {
  constexpr uint32_t kAllGpus = 0xffff;  // attaching and detaching ignore this id
  const Array entries(member, fields.bytes());
  const std::string_view role = member.role;
  if (role == "gpu-uuid" && !sandbox.gpus.has_uuid(entries))
    return refuse(kOtherGpu, member.first.name);
  const bool is_client = role == "client";
  const bool is_list = role == "gpu-list";
  if (!is_client && !is_list && role != "gpu") return {};
  const size_t count = member.used ? TRY(fields.count(member.used->name, entries)) : entries.size();
  for (size_t index = 0; index < count; ++index) {
    const uint32_t value = entries.word(index);
    if (is_list && (value == kNoGpu || (index == 0 && value == kAllGpus))) break;
    if (value == 0 || (!is_client && value == kNoGpu)) continue;
    if (is_client ? sandbox.tree.clients().contains(value)
                  : TRY(sandbox.gpus.ids())->contains(value))
      continue;
    return refuse(is_client ? kOtherClient : kOtherGpu,
                  fmt::format("{}={:#x}", member.first.name, value));
  }
  return {};
}

class NvidiaGuard final : public Guard {
 public:
  explicit NvidiaGuard(const policy::Profile& profile) : sandbox_(profile) {
    for (const policy::Ioctl& ioctl : profile.ioctls) handlers_.push_back(handler_of(ioctl));
  }

  bool serves_all() const override { return true; }
  bool watches(const policy::Ioctl& /*ioctl*/) const override { return true; }

  void attach(Backend& backend, const Device& device) override {
    sandbox_.gpus.add(backend, device);
    if (const auto size = device.properties.find(kMemblockSize); size != device.properties.end())
      sandbox_.memblock_size = size->second;
  }

  Checked<Disposition> admit(const GuardedIoctl& asked) override {
    TRY(check_file(asked.file));
    const policy::Pointer* pointer = parameters_of(asked.ioctl);
    const Fields parameters =
        pointer == nullptr
            ? Fields(nullptr, {})
            : Fields(pointer->to.get(), asked.services->nested(pointer->address.offset));
    Call call{sandbox_,  asked.ioctl, asked.file, *asked.services, {&asked.ioctl, asked.argument},
              parameters};
    for (const Fields& fields : {call.argument, call.parameters}) {
      for (const policy::Member& member : fields.members())
        TRY(check_role(member, fields, sandbox_));
    }
    const Handler handler = handlers_[asked.ioctl.index];
    const Disposition disposition =
        handler == nullptr ? Disposition::kForwardUnlocked : TRY(handler(call));

    const auto pending = std::make_shared<PendingCall>(
        PendingCall{std::move(call.on_success), std::move(call.exclusive), {}});
    if (disposition == Disposition::kForwardUnlocked)
      pending->shared = std::shared_lock(sandbox_.unlocked_calls);
    asked.services->on_success([pending] {
      if (pending->on_success) pending->on_success();
    });
    return disposition;
  }

  Checked<uint64_t> admit_mapping(DriverFile& file, Extent offsets, bool direct) override {
    TRY(check_file(file));
    if (!direct) return refuse(kNeedsDirectMapping, describe(offsets));
    FileState& state = sandbox_.files[&file];
    for (const auto& [slot, object] : state.exported) {
      if (object.holds_pins()) return refuse(kMapsPinned, fmt::format("exported={}", slot));
    }
    state.is_mapped = true;
    return offsets.start;
  }

  Checked<Action> admit_access(const GuardedAccess& access) override {
    return refuse(kNeedsDirectMapping, fmt::format("offset={:#x}", access.offset));
  }

  void closing(DriverFile& file) override {
    free_clients(sandbox_, file);
    if (const auto state = sandbox_.files.extract(&file)) {
      sandbox_.held_by_files -= state.mapped().exported.size();
      free_pinned_ranges(sandbox_, file, state.mapped());
    }
  }

 private:
  // What a call holds until the driver has answered.
  struct PendingCall {
    std::function<void()> on_success;
    std::unique_lock<std::shared_mutex> exclusive;
    std::shared_lock<std::shared_mutex> shared;
  };

  void set_quota(const policy::Quota& quota) override {
    sandbox_.object_quota = quota.amount("objects");
  }

  Checked<> check_file(const DriverFile& file) const {
    const auto state = sandbox_.files.find(&file);
    if (state == sandbox_.files.end() || !state->second.reaches_worker) return {};
    return refuse(kPageableAccess, "pageableMemAccess=1");
  }

  Sandbox sandbox_;
  std::vector<Handler> handlers_;  // indexed like Profile::ioctls
};

}  // namespace

Result<std::unique_ptr<Guard>> make_guard(const policy::Policy& policy) {
  return std::make_unique<NvidiaGuard>(policy.profile);
}

}  // namespace devgate::drivers::nvidia::guard
