// The object tree.
#include <array>

#include "drivers/nvidia/model/machine.h"

namespace devgate::drivers::nvidia::model {
namespace {

struct Class {
  uint32_t type = 0;
  uint32_t size = 0;  // of its parameters
  Status status = NV_OK;
};

constexpr auto kClasses = std::to_array<Class>({
    {kMemorySystem, 128},
    {kMemoryLocalUser, 128},
    {kMemoryVirtual, 128},
    {kOsEvent, 24},
    {kDevice, 56},
    {kSharedData, 8},
    {kUsermode, 2},
    {0x2080, 4},                                   // NV20_SUBDEVICE_0
    {0x2081, 4},                                   // NV2081_BINAPI
    {0x503b, 72},                                  // NV50_P2P
    {0x503c, 4},                                   // NV50_THIRD_PARTY_P2P
    {0x83de, 12},                                  // GT200_DEBUGGER
    {0x90e6, 0},                                   // GF100_SUBDEVICE_MASTER
    {0x90e7, 0},                                   // GF100_SUBDEVICE_INFOROM
    {0x90f1, 56},                                  // FERMI_VASPACE_A
    {0xcb33, 4},                                   // NV_CONFIDENTIAL_COMPUTE
    {0x00f8, 48},                                  // NV_MEMORY_FABRIC
    {0x00fd, 80},                                  // NV_MEMORY_MULTICAST_FABRIC
    {0xc639, 8, NV_ERR_INSUFFICIENT_PERMISSIONS},  // AMPERE_SMC_CONFIG_SESSION
    {0xc640, 8, NV_ERR_INSUFFICIENT_PERMISSIONS},  // AMPERE_SMC_MONITOR_SESSION
    {0x0073, 0, NV_ERR_NOT_SUPPORTED},             // NV04_DISPLAY_COMMON
    // Channels are refused: nothing would run their work, so a user would wait for ever.
    {0xa06c, 20, NV_ERR_NOT_SUPPORTED},   // KEPLER_CHANNEL_GROUP_A
    {0xc56f, 368, NV_ERR_NOT_SUPPORTED},  // AMPERE_CHANNEL_GPFIFO_A
    {0xc86f, 368, NV_ERR_NOT_SUPPORTED},  // HOPPER_CHANNEL_GPFIFO_A
});

RmResult<std::shared_ptr<Memory>> make_memory(uint64_t size) {
  const auto rounded = page_ceiling(size);
  if (!rounded || size == 0) return refuse(NV_ERR_INVALID_ARGUMENT);
  return std::make_shared<Memory>(Memory{.size = *rounded});
}

RmResult<> construct(Machine& machine, Object& object, Params& params) {
  switch (object.type) {
    case kDevice:
      object.gpu = TRY(machine.find_gpu(&Gpu::instance, params.get(0)));
      if (const uint32_t share = params.get(4)) TRY(machine.any_client(share));
      break;
    case kMemorySystem:
    case kMemoryLocalUser:
    case kMemoryVirtual:
      object.memory = TRY(make_memory(params.get<uint64_t>(64)));
      params.set(64, object.memory->size);
      params.set(88, object.memory->size - 1);
      break;
    case kSharedData:
    case kUsermode:
      object.memory = TRY(make_memory(0x10000));
      break;
    case kOsEvent:
      object.event = params.get(16);
      if (!TRY(machine.any_client(params.get(0)))->os_events.contains(object.event)) {
        return refuse(NV_ERR_OBJECT_NOT_FOUND);
      }
      break;
    default:
      break;
  }
  return {};
}

RmResult<> alloc_client(Machine& machine, const File& file, Params& args) {
  while (machine.clients.contains(machine.next_client)) ++machine.next_client;
  const uint32_t handle = args.get(8) != 0 ? args.get(8) : machine.next_client++;
  Client client{.file = file.control != 0 ? file.control : file.number,
                .objects = {{handle, {.type = kRootClient}}}};
  if (!machine.clients.emplace(handle, std::move(client)).second) {
    return refuse(NV_ERR_INSERT_DUPLICATE_NAME);
  }
  args.set(8, handle);
  args.set(12, kRootClient);
  return {};
}

}  // namespace

RmResult<Object*> Client::object(uint32_t handle) {
  const auto found = objects.find(handle);
  if (found == objects.end()) return refuse(NV_ERR_OBJECT_NOT_FOUND);
  return &found->second;
}

RmResult<uint32_t> Client::add(uint32_t handle, Object added) {
  const Object* parent = TRY(object(added.parent));
  if (added.type != kDevice) added.gpu = parent->gpu;
  if (handle == 0) {
    handle = 0xcaf00000;
    while (objects.contains(handle)) ++handle;
  }
  if (!objects.emplace(handle, std::move(added)).second) {
    return refuse(NV_ERR_INSERT_DUPLICATE_NAME);
  }
  return handle;
}

RmResult<Client*> Machine::any_client(uint32_t handle) {
  const auto found = clients.find(handle);
  if (found == clients.end()) return refuse(NV_ERR_INVALID_CLIENT);
  return &found->second;
}

RmResult<Client*> Machine::own_client(const File& file, uint32_t handle) {
  Client* client = TRY(any_client(handle));
  if (client->file != (file.control != 0 ? file.control : file.number)) {
    return refuse(NV_ERR_INVALID_CLIENT);
  }
  return client;
}

RmResult<File*> Machine::named_file(uint32_t number) {
  const auto found = files.find(static_cast<int>(number));
  if (found == files.end() || found->second.node == Node::kUvm) {
    return refuse(NV_ERR_INVALID_ARGUMENT);
  }
  return &found->second;
}

RmResult<Gpu> Machine::find_gpu(uint32_t Gpu::* key, uint32_t value) const {
  const auto found = std::ranges::find(gpus, value, key);
  if (found == gpus.end()) return refuse(NV_ERR_INVALID_ARGUMENT);
  return *found;
}

SysResult<std::shared_ptr<DeviceMemory>> Machine::make_pages(uint64_t size) {
  if (size > kMostMappedBytes || backings.use_count() > kMostMappedObjects) return fail(ENOMEM);
  const auto counted =
      std::make_shared<std::pair<std::unique_ptr<DeviceMemory>, decltype(backings)>>(
          TRY(host.allocate(size, kReadWrite)), backings);
  return std::shared_ptr<DeviceMemory>(counted, counted->first.get());
}

RmResult<> Machine::rm_alloc(const File& file, Params& args) {
  Object object{.parent = args.get(4), .type = args.get(12)};
  if (object.type <= 1 || object.type == kRootClient) return alloc_client(*this, file, args);
  Client* client = TRY(own_client(file, args.get(0)));
  const auto* known = std::ranges::find(kClasses, object.type, &Class::type);
  if (known == kClasses.end()) return refuse(NV_ERR_INVALID_CLASS);
  const auto address = args.get<uint64_t>(16);
  TRY(with_params(host, address, address != 0 ? known->size : 0, [&](Params& params) {
    return known->status == NV_OK ? construct(*this, object, params) : refuse(known->status);
  }));
  args.set(8, TRY(client->add(args.get(8), object)));
  return {};
}

RmResult<> Machine::rm_alloc_memory(const File& file, Params& args) {
  Client* client = TRY(own_client(file, args.get(0)));
  const auto address = args.get<uint64_t>(24);
  const uint64_t size = args.get<uint64_t>(32) + 1;
  const Object object{
      .parent = args.get(4), .type = args.get(12), .memory = TRY(make_memory(size))};
  if (object.type == kOsDescriptor) {
    if (!page_aligned(address)) return refuse(NV_ERR_NOT_SUPPORTED);
    if (!host_range_is_mapped(host, address, size)) return refuse(NV_ERR_INVALID_ADDRESS);
  } else if (object.type != kMemorySystem && object.type != kMemoryLocalUser) {
    return refuse(NV_ERR_INVALID_CLASS);
  }
  args.set(8, TRY(client->add(args.get(8), object)));
  return {};
}

RmResult<> Machine::rm_vid_heap_control(const File& file, Params& args) {
  constexpr uint32_t kAllocSize = 2;
  Client* client = TRY(own_client(file, args.get(0)));
  if (args.get(8) != kAllocSize) return refuse(NV_ERR_NOT_SUPPORTED);
  const Object object{.parent = args.get(4),
                      .type = (args.get(56) >> 25) % 4 == 0 ? kMemoryLocalUser : kMemorySystem,
                      .memory = TRY(make_memory(args.get<uint64_t>(88)))};
  args.set(44, TRY(client->add(args.get(44), object)));
  return {};
}

RmResult<> Machine::rm_free(const File& file, Params& args) {
  Client* client = TRY(own_client(file, args.get(0)));
  TRY(client->object(args.get(8)));
  for (std::vector<uint32_t> doomed{args.get(8)}; !doomed.empty();) {
    const uint32_t handle = doomed.back();
    doomed.pop_back();
    client->objects.erase(handle);
    for (const auto& [child, object] : client->objects) {
      if (object.parent == handle) doomed.push_back(child);
    }
  }
  if (client->objects.empty()) clients.erase(args.get(0));
  return {};
}

// One process makes every call, and the driver lets a process duplicate all of its own objects.
RmResult<> Machine::rm_dup_object(const File& file, Params& args) {
  Client* client = TRY(own_client(file, args.get(0)));
  Client* source = TRY(any_client(args.get(12)));
  Object copy = *TRY(source->object(args.get(16)));
  copy.parent = args.get(4);
  args.set(8, TRY(client->add(args.get(8), copy)));
  return {};
}

RmResult<> Machine::rm_map_memory(const File& file, Params& args) {
  Client* client = TRY(own_client(file, args.get(0)));
  const std::shared_ptr<Memory> memory = TRY(client->object(args.get(8)))->memory;
  File* target = TRY(named_file(args.get(48)));
  const auto range = Extent::of(args.get<uint64_t>(16), args.get<uint64_t>(24));
  if (!memory || !range || range->empty() || range->end > memory->size) {
    return refuse(NV_ERR_INVALID_ARGUMENT);
  }
  if (target->armed) return refuse(NV_ERR_STATE_IN_USE);
  if (range->end > kMostMappedBytes) return refuse(NV_ERR_NO_MEMORY);
  if (!memory->pages) {
    memory->pages = make_pages(std::min(memory->size, kMostMappedBytes)).value_or(nullptr);
  }
  if (!memory->pages) return refuse(NV_ERR_NO_MEMORY);
  const uint64_t start = page_floor(range->start);
  target->armed = Pages{.offsets = {.end = page_ceiling(range->end).value_or(0) - start},
                        .descriptor = memory->pages->descriptor(),
                        .file_offset = start,
                        .owner = memory->pages};
  // The cookie only has to differ from those of other mappings.
  args.set(32, (static_cast<uint64_t>(target->number) << 32) + (range->start - start));
  return {};
}

RmResult<> Machine::alloc_os_event(const File& file, Params& args) {
  Client* client = TRY(any_client(args.get(0)));
  if (!client->os_events.emplace(args.get(8), file.number).second) {
    return refuse(NV_ERR_INVALID_ARGUMENT);
  }
  return {};
}

RmResult<> Machine::free_os_event(Params& args) {
  Client* client = TRY(any_client(args.get(0)));
  if (client->os_events.erase(args.get(8)) == 0) return refuse(NV_ERR_INVALID_EVENT);
  return {};
}

}  // namespace devgate::drivers::nvidia::model
