// The controls whose answers depend on the object tree or on the GPU. The rest are recorded.
#include <string>
#include <tuple>

#include "drivers/nvidia/model/answers.h"
#include "drivers/nvidia/model/machine.h"

namespace devgate::drivers::nvidia::model {
namespace {

constexpr uint32_t kNone = 0xffffffff;

struct Control {
  Machine& machine;
  Client& client;
  Gpu gpu;  // of the object that the control was sent to
  uint32_t cmd;
  Params& params;

  RmResult<Gpu> named_gpu() const { return machine.find_gpu(&Gpu::id, params.get(0)); }

  void list_gpus(size_t offset, size_t stride, size_t entries) const {
    for (size_t i = 0; i < entries; ++i) params.set(offset + (i * 4), kNone);
    for (const Gpu& listed : machine.gpus) {
      params.set(offset, listed.id);
      offset += stride;
    }
  }

  // The two versions differ in what comes before sliStatus.
  RmResult<> id_info(size_t sli_status) const {
    const Gpu named = TRY(named_gpu());
    params.set(4, std::array{0U, named.instance, 0U});
    params.set(sli_status, std::array{0x41U, named.id, named.instance, kNone});
    return {};
  }

  void gid_info() const {
    constexpr uint32_t kBinary = 2;
    constexpr std::string_view kDigits = "0123456789abcdef";
    std::string text = "GPU-";
    for (const uint8_t byte : gpu.uuid()) {
      if (text.size() >= 12 && text.size() <= 27 && text.size() % 5 == 2) text += '-';
      text += {kDigits[byte / 16U], kDigits[byte % 16U]};
    }
    const bool binary = (params.get(4) & kBinary) != 0;
    params.set(8, static_cast<uint32_t>(binary ? gpu.uuid().size() : text.size() + 1));
    binary ? params.set(12, gpu.uuid()) : params.set_text(12, text);
  }

  RmResult<> build_version() const {
    constexpr uint32_t kSizeOfStrings = 80;
    for (const size_t pointer : {8U, 16U, 24U}) {
      const auto address = params.get<uint64_t>(pointer);
      if (address == 0) {
        params.set(0, kSizeOfStrings);
        break;
      }
      TRY(with_params(machine.host, address, params.get(0), [](Params& text) {
        text.set_text(0, kDriverVersion);
        return RmResult<>();
      }));
    }
    return {};
  }

  // Each entry is an index and its value. One that was never recorded reads as 0.
  RmResult<> answer_entries(uint32_t table, Params& list, size_t offset) const {
    const std::map<uint32_t, uint32_t> address = {{0x0f, gpu.minor}, {0x10, 0}, {0x2c, kPciDomain}};
    const size_t count = params.get(0);
    if (count > list.from(offset).size() / 8) return refuse(NV_ERR_INVALID_ARGUMENT);
    for (size_t at = offset; at < offset + (count * 8); at += 8) {
      const uint32_t index = list.get(at);
      Params entry(8);
      entry.set(0, index);
      std::ignore = answer_as_recorded(table, entry);
      list.set(at + 4,
               table == 0x20801823 && address.contains(index) ? address.at(index) : entry.get(4));
    }
    return {};
  }

  RmResult<> answer_entries_behind_pointer(uint32_t table) const {
    return with_params(machine.host, params.get<uint64_t>(8), uint64_t{params.get(0)} * 8,
                       [&](Params& list) { return answer_entries(table, list, 0); });
  }

  uint32_t caller() const { return static_cast<uint32_t>(machine.host.current_process()); }

  RmResult<> pid_info() const {
    if (params.get(0) > 200) return refuse(NV_ERR_INVALID_ARGUMENT);
    std::map<uint32_t, uint64_t> used = {{caller(), 0}, {kForeignPid, 0}};
    for (const auto& [handle, owner] : machine.clients) {
      for (const auto& [name, object] : owner.objects) {
        if (object.type != kMemoryLocalUser) continue;
        used[handle == kForeignClient ? kForeignPid : caller()] += object.memory->size;
      }
    }
    for (size_t i = 0; i < params.get(0); ++i) {
      const size_t entry = 8 + (i * 72);
      const auto found = used.find(params.get(entry));
      params.set(entry + 8, found == used.end() ? NV_ERR_OBJECT_NOT_FOUND : NV_OK);
      if (found != used.end()) params.set(entry + 16, found->second);
    }
    return {};
  }

  RmResult<> address_space_type() const {
    const uint32_t type = TRY(client.object(params.get(0)))->type;
    const uint32_t memory = type == kMemoryLocalUser ? 2 : 1;
    params.set(8, type == kUsermode ? 3U : memory);
    return {};
  }

  // A handle of 0 empties its slot.
  RmResult<> export_objects(uint32_t fd, size_t handles, uint32_t count, uint32_t index) const {
    File* file = TRY(machine.named_file(fd));
    if (file->node != Node::kControl || count > 512) return refuse(NV_ERR_INVALID_PARAMETER);
    for (uint32_t i = 0; i < count; ++i) {
      const uint32_t handle = params.get(handles + (size_t{i} * 4));
      if (handle == 0) {
        file->exported.erase(index + i);
      } else {
        file->exported.insert_or_assign(index + i, *TRY(client.object(handle)));
      }
    }
    return {};
  }

  // hParent comes just before the handles.
  RmResult<> import_objects(size_t handles, uint32_t count, uint32_t index) const {
    const File* file = TRY(machine.named_file(params.get(0)));
    if (file->exported.empty() || count > 128) return refuse(NV_ERR_INVALID_PARAMETER);
    for (uint32_t i = 0; i < count; ++i) {
      const auto found = file->exported.find(index + i);
      uint8_t type = 0;
      if (found != file->exported.end()) {
        Object copy = found->second;
        copy.parent = params.get(handles - 4);
        TRY(client.add(params.get(handles + (size_t{i} * 4)), copy));
        type = copy.type == kMemoryLocalUser ? 1 : 2;
      }
      params.set(520 + i, type);
    }
    return {};
  }

  RmResult<> export_info() const {
    const File* file = TRY(machine.named_file(params.get(0)));
    if (file->exported.empty()) return refuse(NV_ERR_INVALID_PARAMETER);
    params.set(4, std::array{file->exported.begin()->second.gpu.instance, kNone});
    params.set(12, file->export_info);
    return {};
  }

  void trigger() const {
    for (const auto& [handle, object] : client.objects) {
      const auto event = client.os_events.find(object.event);
      if (object.type != kOsEvent || event == client.os_events.end()) continue;
      if (const auto& queue = machine.files.at(event->second).wait_queue) queue->signal();
    }
  }

  RmResult<> run() const {
    switch (cmd) {
      case 0x101:  // SYSTEM_GET_BUILD_VERSION
        return build_version();
      case 0x201:  // GPU_GET_ATTACHED_IDS
        list_gpus(0, 4, 32);
        return {};
      case 0x202:  // GPU_GET_ID_INFO
        return id_info(24);
      case 0x205:  // GPU_GET_ID_INFO_V2
        return id_info(16);
      case 0x214:  // GPU_GET_PROBED_IDS, and the excluded ones
        list_gpus(0, 4, 64);
        return {};
      case 0x21b:  // GPU_GET_PCI_INFO
        params.set(4, std::array{kPciDomain, TRY(named_gpu()).minor});
        return {};
      case 0x288:  // GPU_GET_ACTIVE_DEVICE_IDS
        params.set(0, static_cast<uint32_t>(machine.gpus.size()));
        list_gpus(4, 12, 3 * machine.gpus.size());
        return {};
      case 0xd01:  // CLIENT_GET_ADDR_SPACE_TYPE
        return address_space_type();
      case 0xd06:  // CLIENT_SHARE_OBJECT
        TRY(client.object(params.get(0)));
        return {};
      case 0x3d05:  // OS_UNIX_EXPORT_OBJECT_TO_FD
        return export_objects(params.get(16), 12, 1, 0);
      case 0x3d06:  // OS_UNIX_IMPORT_OBJECT_FROM_FD
        return import_objects(16, 1, 0);
      case 0x3d08:  // OS_UNIX_GET_EXPORT_OBJECT_INFO
        return export_info();
      case 0x3d0b:  // OS_UNIX_EXPORT_OBJECTS_TO_FD
        TRY(machine.named_file(params.get(0)))->export_info = params.get<ExportInfo>(8);
        return export_objects(params.get(0), 76, params.get<uint16_t>(2124),
                              params.get<uint16_t>(2126));
      case 0x3d0c:  // OS_UNIX_IMPORT_OBJECTS_FROM_FD
        return import_objects(8, params.get<uint16_t>(648), params.get<uint16_t>(650));
      case 0x20800110:  // GPU_GET_NAME_STRING
        params.set_text(4, kName);
        return {};
      case 0x2080014a:  // GPU_GET_GID_INFO
        gid_info();
        return {};
      case 0x2080018d:  // GPU_GET_PIDS
        params.set(8, std::array{2U, kForeignPid, caller()});
        return {};
      case 0x2080018e:  // GPU_GET_PID_INFO
        return pid_info();
      case 0x20800302:  // EVENT_SET_TRIGGER
        trigger();
        return {};
      case 0x20802209:  // RC_GET_WATCHDOG_INFO, which no trace has: it is disabled
        params.set(0, 1U);
        return {};
      case 0x127:       // SYSTEM_GET_P2P_CAPS
      case 0x12b:       // SYSTEM_GET_P2P_CAPS_V2
      case 0x20800146:  // GPU_RELEASE_COMPUTE_MODE_RESERVATION
      case 0x20800301:  // EVENT_SET_NOTIFICATION
      case 0x2080110b:  // FIFO_DISABLE_CHANNELS
        return {};
      case 0x20800102:  // GPU_GET_INFO_V2
      case 0x20801303:  // FB_GET_INFO_V2
      case 0x20801823:  // BUS_GET_INFO_V2
        return answer_entries(cmd, params, 4);
      case 0x20800802:  // BIOS_GET_INFO
      case 0x20801201:  // GR_GET_INFO
        return answer_entries_behind_pointer(cmd);
      case 0x20801802:  // BUS_GET_INFO
        return answer_entries_behind_pointer(0x20801823);
      default:
        return answer_as_recorded(cmd, params);
    }
  }
};

}  // namespace

RmResult<> Machine::rm_control(const File& file, Params& args) {
  // The driver passes these controls to the firmware without checking who owns the client.
  constexpr uint32_t kFirmware = 1U << 15;
  const uint32_t cmd = args.get(8);
  const bool unchecked = (cmd & kFirmware) != 0;
  Client* client = TRY(unchecked ? any_client(args.get(0)) : own_client(file, args.get(0)));
  const Gpu gpu = unchecked ? Gpu{} : TRY(client->object(args.get(4)))->gpu;
  return with_params(host, args.get<uint64_t>(16), args.get(24), [&](Params& params) {
    return Control{*this, *client, gpu, cmd, params}.run();
  });
}

}  // namespace devgate::drivers::nvidia::model
