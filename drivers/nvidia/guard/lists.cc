// Filters the replies that would reveal other GPUs or other processes.
#include <algorithm>

#include "drivers/nvidia/guard/handlers.h"
#include "drivers/nvidia/guard/rules.h"

namespace devgate::drivers::nvidia::guard {
namespace {

// Moves the entries of granted GPUs to the front, and fills the rest with `filler`. Each of
// `columns` holds a part of every entry, and one of them holds `ids`. Returns how many are kept.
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

// The device instance of the GPU that a control is sent to.
Checked<uint32_t> target_gpu(const Call& call) {
  const Object* target = call.sandbox.tree.find(TRY(call.argument.word("hClient")),
                                                TRY(call.argument.word("hObject")));
  if (target == nullptr || target->device == 0)
    return refuse(rules::kMalformed, "hObject is no GPU");
  return target->device_instance;
}

}  // namespace

Checked<Disposition> list_cards(Call& call) {
  const Array cards = TRY(call.argument.array("valid"));
  const Array ids = TRY(call.argument.array("gpu_id"));
  call.on_success = [=, granted = TRY(call.sandbox.gpus.ids())] {
    keep_granted(ids, ids.size(), *granted, {&cards, 1}, std::byte{0});
  };
  return Disposition::kForwardUnlocked;
}

Checked<Disposition> list_gpu_ids(Call& call) {
  std::vector<Array> columns{TRY(call.parameters.array("gpuIds"))};
  if (const auto flags = call.parameters.array("gpuFlags")) columns.push_back(*flags);
  const auto excluded = call.parameters.array("excludedGpuIds");
  call.on_success = [=, granted = TRY(call.sandbox.gpus.ids())] {
    keep_granted(columns[0], columns[0].size(), *granted, columns, std::byte{0xff});
    for (size_t index = 0; excluded && index < excluded->size(); ++index)
      excluded->store(index, kNoGpu);
  };
  return Disposition::kForwardUnlocked;
}

Checked<Disposition> list_active_devices(Call& call) {
  const Array ids = TRY(call.parameters.array("devices.gpuId"));
  const Scalar count = TRY(call.parameters.at("numDevices"));
  call.on_success = [=, granted = TRY(call.sandbox.gpus.ids())] {
    count.store(
        keep_granted(ids, std::min(count.load(), ids.size()), *granted, {&ids, 1}, std::byte{0}));
  };
  return Disposition::kForwardUnlocked;
}

Checked<Disposition> list_device_instances(Call& call) {
  const Scalar bits = TRY(call.parameters.at("deviceIds"));
  GrantedGpus& gpus = call.sandbox.gpus;
  TRY(gpus.ask_for_instances(call.file, TRY(call.argument.word("hClient"))));
  call.on_success = [bits, &gpus] {
    for (uint32_t instance = 0; instance < 32; ++instance) {
      if (!gpus.knows_instance(instance)) bits.store(bits.word() & ~(1U << instance));
    }
  };
  return Disposition::kForward;
}

// Boost groups belong to the host and list other GPUs, so the reply is zeroed.
Checked<Disposition> list_boost_groups(Call& call) {
  call.on_success = [bytes = call.parameters.bytes()] { std::ranges::fill(bytes, std::byte{0}); };
  return Disposition::kForwardUnlocked;
}

// Programs send this control before they allocate a device, so the guard notes the instance here
// and need not ask for it then.
Checked<Disposition> describe_gpu(Call& call) {
  const Scalar instance = TRY(call.parameters.at("deviceInstance"));
  if (TRY(call.sandbox.gpus.ids())->contains(TRY(call.parameters.word("gpuId"))))
    call.on_success = [instance, &gpus = call.sandbox.gpus] {
      gpus.note_instance(instance.word());
    };
  return Disposition::kForward;
}

// To the driver, all of the sandbox's processes are the worker.
Checked<Disposition> list_processes(Call& call) {
  constexpr uint32_t kByClass = 0;  // the other kind of list is of virtual machines
  const bool by_class = TRY(call.parameters.word("idType")) == kByClass;
  const uint32_t wanted = TRY(call.parameters.word("id"));
  std::set<uint32_t> found;
  const uint32_t gpu = TRY(target_gpu(call));
  const auto is_wanted = [&](const auto& entry) {
    const Object& object = entry.second;
    return object.device != 0 && object.device_instance == gpu && object.object_class == wanted;
  };
  for (const auto& [handle, client] : call.sandbox.tree.clients()) {
    if (by_class && client.process != 0 && std::ranges::any_of(client.objects, is_wanted))
      found.insert(static_cast<uint32_t>(client.process));
  }
  const Array table = TRY(call.parameters.array("pidTbl"));
  size_t count = 0;
  for (const uint32_t process : found) {
    if (count < table.size()) table.store(count++, process);
  }
  TRY(call.parameters.at("pidTblCount")).store(count);
  return Disposition::kAnswered;
}

Checked<Disposition> describe_processes(Call& call) {
  constexpr uint32_t kVideoMemoryUsage = 0;
  constexpr size_t kMigIdBytes = 8;  // these end an entry, and are all ones without MIG
  const uint32_t gpu = TRY(target_gpu(call));
  const auto& vram = call.sandbox.vram_bytes;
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
    const auto used = vram.find({gpu, static_cast<pid_t>(process)});
    if (used != vram.end()) bytes.store(index, used->second);
  }
  return Disposition::kAnswered;
}

}  // namespace devgate::drivers::nvidia::guard
