// Requests that copy, share, export or import an object. Each copy holds the original's charges.
#include <fmt/core.h>

#include "drivers/nvidia/guard/handlers.h"
#include "drivers/nvidia/guard/rules.h"

namespace devgate::drivers::nvidia::guard {
namespace {

// Memory belongs to a device, whatever parent the request names.
void add_copy(ObjectTree& tree, uint32_t client, uint32_t parent, uint32_t handle,
              const Object* source) {
  Object copy{.parent = parent};
  if (source != nullptr)
    copy = {.parent = parent,
            .object_class = source->object_class,
            .vram = source->vram,
            .pin = source->pin,
            .uses = source->uses};
  if (const Object* named = tree.find(client, parent); named != nullptr && (copy.pin || copy.vram))
    copy.parent = named->device;
  tree.add(client, handle, std::move(copy));
}

void set_slot(Sandbox& sandbox, const DriverFile* file, uint64_t slot, const Object* object) {
  auto& exported = sandbox.files[file].exported;
  sandbox.held_by_files -= exported.erase(slot);
  if (object == nullptr || (!object->holds_pins() && !object->vram)) return;
  exported[slot] = *object;
  ++sandbox.held_by_files;
}

// The driver releases an export only with the file's last mapping, which the guard cannot see.
Checked<> check_export(const Call& call, const Object* object) {
  const auto file = call.sandbox.files.find(call.services.named_file());
  if (object != nullptr && object->holds_pins() && file != call.sandbox.files.end() &&
      file->second.is_mapped)
    return refuse(kMapsPinned, "the file is mapped");
  return {};
}

const Object* in_slot(Sandbox& sandbox, const DriverFile* file, uint64_t slot) {
  const auto& exported = sandbox.files[file].exported;
  const auto found = exported.find(slot);
  return found == exported.end() ? nullptr : &found->second;
}

}  // namespace

Checked<Disposition> duplicate(Call& call) {
  TRY(call.sandbox.check_room(1));
  const uint32_t client = TRY(call.argument.word("hClient"));
  const uint32_t parent = TRY(call.argument.word("hParent"));
  const Scalar handle = TRY(call.argument.at("hObject"));
  ObjectTree& tree = call.sandbox.tree;
  const Object* source =
      tree.find(TRY(call.argument.word("hClientSrc")), TRY(call.argument.word("hObjectSrc")));
  call.on_success = [=, &tree] { add_copy(tree, client, parent, handle.word(), source); };
  return Disposition::kForward;
}

// The worker makes all of a sandbox's calls, so the driver already shares each object with all of
// its processes, by pid. Any other kind of share could only reach outside.
Checked<Disposition> share(Call& call) {
  const uint32_t type =
      TRY((call.ioctl.selected ? call.parameters : call.argument).word("sharePolicy.type"));
  return type == RS_SHARE_TYPE_NONE || type == RS_SHARE_TYPE_PID ? Disposition::kForward
                                                                 : Disposition::kAnswered;
}

Checked<Disposition> export_object(Call& call) {
  TRY(call.sandbox.check_room(1));
  const Object* object =
      call.sandbox.tree.find(TRY(call.argument.word("hClient")),
                             TRY(call.parameters.word("object.data.rmObject.hObject")));
  TRY(check_export(call, object));
  call.on_success = [&sandbox = call.sandbox, file = call.services.named_file(), object] {
    set_slot(sandbox, file, 0, object);
  };
  return Disposition::kForward;
}

Checked<Disposition> export_objects(Call& call) {
  const uint32_t client = TRY(call.argument.word("hClient"));
  const Array handles = TRY(call.parameters.array("objects"));
  const size_t count = TRY(call.parameters.count("numObjects", handles));
  const uint64_t first = TRY(call.parameters.word("index"));
  TRY(call.sandbox.check_room(count));
  for (size_t index = 0; index < count; ++index)
    TRY(check_export(call, call.sandbox.tree.find(client, handles.word(index))));
  call.on_success = [=, &sandbox = call.sandbox, file = call.services.named_file()] {
    for (size_t index = 0; index < count; ++index)
      set_slot(sandbox, file, first + index, sandbox.tree.find(client, handles.word(index)));
  };
  return Disposition::kForward;
}

Checked<Disposition> import_object(Call& call) {
  TRY(call.sandbox.check_room(1));
  const uint32_t client = TRY(call.argument.word("hClient"));
  const uint32_t parent = TRY(call.parameters.word("object.data.rmObject.hParent"));
  const Scalar handle = TRY(call.parameters.at("object.data.rmObject.hObject"));
  call.on_success = [=, &sandbox = call.sandbox, file = call.services.named_file()] {
    add_copy(sandbox.tree, client, parent, handle.word(), in_slot(sandbox, file, 0));
  };
  return Disposition::kForward;
}

Checked<Disposition> import_objects(Call& call) {
  const uint32_t client = TRY(call.argument.word("hClient"));
  const uint32_t parent = TRY(call.parameters.word("hParent"));
  const Array handles = TRY(call.parameters.array("objects"));
  const size_t count = TRY(call.parameters.count("numObjects", handles));
  const uint64_t first = TRY(call.parameters.word("index"));
  TRY(call.sandbox.check_room(count));
  // On a failure the driver frees each earlier handle in the list. If the client were among them,
  // it would be freed without the guard knowing.
  for (size_t index = 0; index < count; ++index) {
    if (handles.word(index) == client)
      return refuse(rules::kMalformed, fmt::format("objects[{}] is the client", index));
  }
  call.on_success = [=, &sandbox = call.sandbox, file = call.services.named_file()] {
    for (size_t index = 0; index < count; ++index) {
      // The driver skips an empty slot, and keeps any object that already has that handle.
      const Object* source = in_slot(sandbox, file, first + index);
      if (source != nullptr || sandbox.tree.find(client, handles.word(index)) == nullptr)
        add_copy(sandbox.tree, client, parent, handles.word(index), source);
    }
  };
  return Disposition::kForward;
}

}  // namespace devgate::drivers::nvidia::guard
