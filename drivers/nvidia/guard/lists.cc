// Answers that would show other GPUs or other processes.
#include <algorithm>

#include "drivers/nvidia/guard/handlers.h"
#include "drivers/nvidia/guard/rules.h"

namespace devgate::nvidia::guard {
namespace {

// Moves the entries of granted GPUs to the front, and fills the rest with `filler`. Each of
// `columns` holds a part of every entry, and one of them holds `ids`. Gives how many are left.
size_t keep_granted(const Array& ids, size_t count, const std::set<uint32_t>& granted,
                    std::span<const Array> columns, std::byte filler) {
  size_t kept = 0;
  for (size_t index = 0; index < count; ++index) {
    if (!granted.contains(ids.word(index))) continue;
    for (const Array& column : columns) {
      if (kept != index) std::ranges::copy(column.entry(index), column.entry(kept).begin());
    }
    ++kept;
  }
  for (size_t index = kept; index < count; ++index) {
    for (const Array& column : columns)
      std::ranges::fill(column.entry(index), &column == columns.data() ? filler : std::byte{0});
  }
  return kept;
}

// Calls `visit` with each of the sandbox's objects on the GPU that a control is sent to.
template <class Visit>
Checked<> for_objects_of_gpu(const Call& call, const Visit& visit) {
  const ObjectTree& tree = call.sandbox.tree;
  const Object* target =
      tree.find(TRY(call.argument.word("hClient")), TRY(call.argument.word("hObject")));
  if (target == nullptr || target->device == 0)
    return refuse(rules::kMalformed, "hObject is no GPU");
  for (const auto& [handle, client] : tree.clients()) {
    for (const auto& entry : client.objects) {
      const Object& object = entry.second;
      if (client.process != 0 && object.device != 0 &&
          object.device_instance == target->device_instance)
        visit(static_cast<uint32_t>(client.process), object);
    }
  }
  return {};
}

}  // namespace

Checked<Ruling> list_cards(Call& call) {
  const Array cards = TRY(call.argument.array("valid"));
  const Array ids = TRY(call.argument.array("gpu_id"));
  call.on_success = [=, granted = TRY(call.sandbox.gpus.ids())] {
    keep_granted(ids, ids.size(), *granted, {&cards, 1}, std::byte{0});
  };
  return Ruling::kForwardUnlocked;
}

Checked<Ruling> list_gpu_ids(Call& call) {
  std::vector<Array> columns{TRY(call.parameters.array("gpuIds"))};
  if (const auto flags = call.parameters.array("gpuFlags")) columns.push_back(*flags);
  const auto excluded = call.parameters.array("excludedGpuIds");
  call.on_success = [=, granted = TRY(call.sandbox.gpus.ids())] {
    keep_granted(columns[0], columns[0].size(), *granted, columns, std::byte{0xff});
    for (size_t index = 0; excluded && index < excluded->size(); ++index)
      excluded->store(index, kNoGpu);
  };
  return Ruling::kForwardUnlocked;
}

Checked<Ruling> list_active_devices(Call& call) {
  const Array ids = TRY(call.parameters.array("devices.gpuId"));
  const Scalar count = TRY(call.parameters.at("numDevices"));
  call.on_success = [=, granted = TRY(call.sandbox.gpus.ids())] {
    count.store(
        keep_granted(ids, std::min(count.load(), ids.size()), *granted, {&ids, 1}, std::byte{0}));
  };
  return Ruling::kForwardUnlocked;
}

Checked<Ruling> list_device_instances(Call& call) {
  const Scalar bits = TRY(call.parameters.at("deviceIds"));
  GrantedGpus& gpus = call.sandbox.gpus;
  TRY(gpus.ask_for_instances(call.file, TRY(call.argument.word("hClient"))));
  call.on_success = [bits, &gpus] {
    for (uint32_t instance = 0; instance < 32; ++instance) {
      if (!gpus.knows_instance(instance)) bits.store(bits.word() & ~(1U << instance));
    }
  };
  return Ruling::kForward;
}

// Such a group is the host's, and lists other GPUs.
Checked<Ruling> list_boost_groups(Call& call) {
  call.on_success = [bytes = call.parameters.bytes()] { std::ranges::fill(bytes, std::byte{0}); };
  return Ruling::kForwardUnlocked;
}

// Programs ask this before they allocate a device, which spares the guard from asking then.
Checked<Ruling> describe_gpu(Call& call) {
  const Scalar instance = TRY(call.parameters.at("deviceInstance"));
  if (TRY(call.sandbox.gpus.ids())->contains(TRY(call.parameters.word("gpuId"))))
    call.on_success = [instance, &gpus = call.sandbox.gpus] {
      gpus.note_instance(instance.word());
    };
  return Ruling::kForward;
}

// To the driver, all of the sandbox's processes are the worker.
Checked<Ruling> list_processes(Call& call) {
  constexpr uint32_t kByClass = 0;  // the other kind of list is of virtual machines
  const bool by_class = TRY(call.parameters.word("idType")) == kByClass;
  const uint32_t wanted = TRY(call.parameters.word("id"));
  std::set<uint32_t> found;
  TRY(for_objects_of_gpu(call, [&](uint32_t process, const Object& object) {
    if (by_class && object.object_class == wanted) found.insert(process);
  }));
  const Array table = TRY(call.parameters.array("pidTbl"));
  size_t count = 0;
  for (const uint32_t process : found) {
    if (count < table.size()) table.store(count++, process);
  }
  TRY(call.parameters.at("pidTblCount")).store(count);
  return Ruling::kAnswered;
}

Checked<Ruling> describe_processes(Call& call) {
  constexpr uint32_t kVideoMemoryUsage = 0;
  constexpr size_t kMigIdBytes = 8;  // which end an entry, and are all ones without MIG
  std::map<uint32_t, uint64_t> vram;
  TRY(for_objects_of_gpu(
      call, [&](uint32_t process, const Object& object) { vram[process] += object.vram_bytes; }));
  const Array processes = TRY(call.parameters.array("pidInfoList.pid"));
  const Array topics = TRY(call.parameters.array("pidInfoList.index"));
  const Array results = TRY(call.parameters.array("pidInfoList.result"));
  const Array bytes = TRY(call.parameters.array("pidInfoList.data.vidMemUsage.memPrivate"));
  const size_t count = TRY(call.parameters.count("pidInfoListCount", processes));
  for (size_t index = 0; index < count; ++index) {
    const uint32_t process = processes.word(index);
    const uint32_t topic = topics.word(index);
    std::ranges::fill(processes.entry(index), std::byte{0});
    std::ranges::fill(processes.entry(index).last(kMigIdBytes), std::byte{0xff});
    processes.store(index, process);
    topics.store(index, topic);
    results.store(index, topic == kVideoMemoryUsage ? 0 : NV_ERR_INVALID_ARGUMENT);
    bytes.store(index, vram[process]);
  }
  return Ruling::kAnswered;
}

}  // namespace devgate::nvidia::guard
