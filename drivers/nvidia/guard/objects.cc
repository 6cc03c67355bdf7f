// Requests that make and free the driver's objects.
#include <fmt/core.h>

#include "drivers/nvidia/guard/handlers.h"
#include "drivers/nvidia/guard/rules.h"

namespace devgate::drivers::nvidia::guard {
namespace {

Charge charge_vram(Sandbox& sandbox, uint32_t client, uint32_t parent, uint64_t bytes) {
  const Object* device = sandbox.tree.find(client, parent);
  if (device == nullptr) return nullptr;
  const std::pair key(device->device_instance, sandbox.tree.clients().at(client).process);
  auto& totals = sandbox.vram_bytes;
  totals[key] += bytes;
  return {&totals, [&totals, key, bytes](const void* /*totals*/) {
            totals[key] -= bytes;
            if (totals[key] == 0) totals.erase(key);
          }};
}

// The driver chooses the handle if the caller gives none, so it is read afterwards.
Checked<Disposition> record(Call& call, std::string_view handle_field, Object object,
                            uint64_t vram_bytes = 0) {
  TRY(call.sandbox.check_room(1));
  const uint32_t client = TRY(call.argument.word("hRoot"));
  const Scalar handle = TRY(call.argument.at(handle_field));
  call.on_success = [&sandbox = call.sandbox, client, handle, vram_bytes,
                     made = std::move(object)]() mutable {
    if (made.object_class == NV01_DEVICE_0) made.device = handle.word();
    if (vram_bytes != 0) made.vram = charge_vram(sandbox, client, made.parent, vram_bytes);
    sandbox.tree.add(client, handle.word(), std::move(made));
  };
  return Disposition::kForward;
}

Checked<Disposition> allocate_client(Call& call) {
  TRY(call.sandbox.check_room(1));
  const Scalar handle = TRY(call.argument.at("hObjectNew"));
  call.on_success = [&tree = call.sandbox.tree, &file = call.file, handle,
                     process = call.services.inner_pid()] {
    tree.add_client(handle.word(), file, process);
  };
  return Disposition::kForward;
}

Checked<uint32_t> granted_instance(Call& call, uint32_t client) {
  const uint32_t instance = TRY(call.parameters.word("deviceId"));
  GrantedGpus& gpus = call.sandbox.gpus;
  if (!gpus.knows_instance(instance)) TRY(gpus.ask_for_instances(call.file, client));
  if (gpus.knows_instance(instance)) return instance;
  return refuse(kOtherGpu, fmt::format("deviceId={:#x}", instance));
}

// A device that shares with no client gets an address space that is common to the whole GPU.
Checked<Disposition> allocate_device(Call& call, uint32_t client, Object device) {
  if (!call.parameters.exist()) return refuse(rules::kMalformed, "a device needs parameters");
  device.device_instance = TRY(granted_instance(call, client));
  const Disposition disposition = TRY(record(call, "hObjectNew", std::move(device)));
  const Scalar shares_with = TRY(call.parameters.at("hClientShare"));
  if (shares_with.word() != 0) return disposition;
  shares_with.store(client);
  call.on_success = [shares_with, recorded = std::move(call.on_success)] {
    recorded();
    shares_with.store(0);
  };
  return disposition;
}

std::vector<Pin> pins_named_by(const Call& call, uint32_t client) {
  std::vector<Pin> pins;
  for (const policy::Member& member : call.parameters.members()) {
    const Array handles(member, call.parameters.bytes());
    for (size_t index = 0; member.role == "object" && index < handles.size(); ++index) {
      const Object* named = call.sandbox.tree.find(client, handles.word(index));
      if (named != nullptr && named->pin) pins.push_back(named->pin);
    }
  }
  return pins;
}

}  // namespace

Checked<> Sandbox::check_room(uint64_t wanted) const {
  const uint64_t used = tree.size() + held_by_files;
  if (used + wanted <= object_quota) return {};
  return refuse(kObjects, fmt::format("wanted={} used={} limit={}", wanted, used, object_quota));
}

Checked<Disposition> allocate(Call& call) {
  const uint32_t object_class = TRY(call.argument.word("hClass"));
  if (object_class == NV01_ROOT || object_class == NV01_ROOT_NON_PRIV ||
      object_class == NV01_ROOT_CLIENT)
    return allocate_client(call);
  const uint32_t client = TRY(call.argument.word("hRoot"));
  Object object{.parent = TRY(call.argument.word("hObjectParent")),
                .object_class = object_class,
                .uses = pins_named_by(call, client)};
  if (object_class == NV01_DEVICE_0) return allocate_device(call, client, std::move(object));
  const bool is_vram = object_class == NV01_MEMORY_LOCAL_USER && call.parameters.exist();
  return record(call, "hObjectNew", std::move(object),
                is_vram ? TRY(call.parameters.at("size")).load() : 0);
}

Checked<Disposition> allocate_from_heap(Call& call) {
  constexpr uint32_t kLocationBits = 3U << 25;  // all clear for VRAM
  const bool is_vram =
      (TRY(call.argument.word("data.AllocSize.flags")) & NVOS32_ALLOC_FLAGS_VIRTUAL) == 0 &&
      (TRY(call.argument.word("data.AllocSize.attr")) & kLocationBits) == 0;
  return record(call, "data.AllocSize.hMemory",
                {.parent = TRY(call.argument.word("hObjectParent"))},
                is_vram ? TRY(call.argument.at("data.AllocSize.size")).load() : 0);
}

Checked<Disposition> pin(Call& call) {
  // Given no handle, the driver would pick one and not return it, so the pin would go untracked.
  if (TRY(call.argument.word("hObjectNew")) == 0) return refuse(rules::kMalformed, "hObjectNew=0");
  const Scalar memory = TRY(call.argument.at("pMemory"));
  const uint64_t address = memory.field().load(call.services.given());
  const uint64_t limit = TRY(call.argument.at("limit")).load();
  const auto pages =
      Extent::of(address, page_ceiling(checked_add(limit, 1).value_or(0)).value_or(0));
  if (!pages || pages->empty() || !page_aligned(address)) {
    return refuse(rules::kMalformed,
                  fmt::format("pMemory={:#x} limit={:#x} is not a run of pages", address, limit));
  }
  const bool read_only =
      (TRY(call.argument.word("flags")) & NVOS02_FLAGS_ALLOC_USER_READ_ONLY) != 0;
  const DmaMemory shared = TRY(call.services.share(*pages, read_only ? kRead : kReadWrite));
  memory.store(shared.address);
  // Memory belongs to a device, whichever of its parts the request names.
  const Object* parent = call.sandbox.tree.find(TRY(call.argument.word("hRoot")),
                                                TRY(call.argument.word("hObjectParent")));
  return record(call, "hObjectNew",
                {.parent = parent == nullptr ? 0 : parent->device, .pin = shared.owner});
}

Checked<Disposition> free_object(Call& call) {
  const uint32_t client = TRY(call.argument.word("hRoot"));
  const uint32_t handle = TRY(call.argument.word("hObjectOld"));
  if (handle == client) call.wait_for_unlocked_calls();
  call.on_success = [&tree = call.sandbox.tree, client, handle] { tree.remove(client, handle); };
  return Disposition::kForward;
}

// Pinned memory must not be mapped: the mapping would keep the pages after the gate had released
// their last holder.
Checked<Disposition> map_memory(Call& call) {
  const uint32_t handle = TRY(call.argument.word("hMemory"));
  const Object* object = call.sandbox.tree.find(TRY(call.argument.word("hClient")), handle);
  if (object == nullptr || !object->holds_pins()) return Disposition::kForward;
  return refuse(kMapsPinned, fmt::format("hMemory={:#x}", handle));
}

Checked<Disposition> register_file(Call& call) {
  call.services.keep_named_file_open();
  return Disposition::kForward;
}

// Clients are freed explicitly, since a sandbox's mapping can keep the driver's file and its
// clients alive after the gate closes the file.
void free_clients(Sandbox& sandbox, DriverFile& file) {
  std::vector<uint32_t> handles;
  for (const auto& [handle, client] : sandbox.tree.clients()) {
    if (client.file == &file) handles.push_back(handle);
  }
  if (handles.empty()) return;
  const std::unique_lock alone(sandbox.unlocked_calls);
  for (const uint32_t handle : handles) {
    std::ignore = [&]() -> Checked<> {
      OwnRequest request = TRY(OwnRequest::make(sandbox.profile, "NV_ESC_RM_FREE"));
      for (const char* name : {"hRoot", "hObjectParent", "hObjectOld"})
        TRY(request.argument().at(name)).store(handle);
      request.send(file);
      return {};
    }();
    sandbox.tree.remove(handle, handle);
  }
}

}  // namespace devgate::drivers::nvidia::guard
