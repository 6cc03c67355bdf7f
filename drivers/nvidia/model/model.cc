// The model's files, and the dispatch of their requests.
#include "drivers/nvidia/model/model.h"

#include <limits>
#include <string>
#include <utility>

#include "drivers/nvidia/model/machine.h"

namespace devgate::drivers::nvidia {
namespace model {
namespace {

SysResult<> card_info(const Machine& machine, Params& args) {
  constexpr size_t kEntry = 72;
  if (args.bytes.size() < machine.gpus.size() * kEntry) return fail(EINVAL);
  std::ranges::fill(args.bytes, std::byte{});
  for (size_t at = 0; const Gpu& gpu : machine.gpus) {
    args.set(at, std::array{1U, kPciDomain, gpu.minor, 0x233010deU, gpu.id});
    args.set(at + 56, gpu.minor);
    at += kEntry;
  }
  return {};
}

SysResult<> register_fd(Machine& machine, File& file, Params& args) {
  File* control = machine.named_file(args.get(0)).value_or(nullptr);
  if (!control || control->node != Node::kControl || control == &file || control->control != 0 ||
      file.control != 0) {
    return fail(EINVAL);
  }
  file.control = control->number;
  ++control->holders;
  return {};
}

SysResult<> check_version(Params& args) {
  constexpr uint32_t kQuery = '2';
  const auto asked = args.get<std::array<char, 64>>(8);
  args.set(4, 1U);
  args.set_text(8, kDriverVersion);
  if (args.get(0) != kQuery && asked != args.get<std::array<char, 64>>(8)) return fail(EINVAL);
  return {};
}

// Only validates the handle. A share changes nothing, since one process makes every call, and the
// model does not track mappings by cookie.
RmResult<> check_object(Machine& machine, const File& file, Params& args, size_t handle) {
  Client* client = TRY(machine.own_client(file, args.get(0)));
  TRY(client->object(args.get(handle)));
  return {};
}

constexpr uint32_t escape(uint32_t nr, uint32_t size) { return size << 16 | nr; }

// As in the driver, only a request's number and size count.
SysResult<> dispatch(Machine& machine, File& file, uint32_t request, Params& args) {
  const auto report = [&](size_t offset, const RmResult<>& outcome) {
    args.set_status(offset, outcome);
    return SysResult<>();
  };
  const uint32_t nr = request & 0xff;
  const uint32_t key = request & escape(0xff, 0x3fff);
  switch (key) {
    case escape(0xc9, 4):
      return register_fd(machine, file, args);
    case escape(0xce, 16):
      return report(12, machine.alloc_os_event(file, args));
    case escape(0xcf, 16):
      return report(12, machine.free_os_event(args));
    case escape(0xda, 8):  // WAIT_OPEN_COMPLETE
      args.set(0, uint64_t{0});
      return {};
    case escape(0x2b, 32):
      return report(28, machine.rm_alloc(file, args));
    case escape(0x2b, 48):
      return report(40, machine.rm_alloc(file, args));
    default:
      break;
  }
  if (file.node == Node::kGpu) {
    if (key == escape(0x27, 56)) return report(40, machine.rm_alloc_memory(file, args));
    if (key != escape(0xd7, 560)) return fail(EINVAL);
    args.set(0, -1);  // NUMA_INFO: its memory is not a node
    return {};
  }
  if (nr == 0xc8) return card_info(machine, args);
  if (nr == 0xd4) return {};  // ATTACH_GPUS_TO_FD
  switch (key) {
    case escape(0xd2, 72):
      return check_version(args);
    case escape(0xd6, 8):  // SYS_PARAMS
      return {};
    case escape(0x29, 16):
      return report(12, machine.rm_free(file, args));
    case escape(0x2a, 32):
      return report(28, machine.rm_control(file, args));
    case escape(0x34, 28):
      return report(24, machine.rm_dup_object(file, args));
    case escape(0x35, 24):  // RM_SHARE
      return report(20, check_object(machine, file, args, 4));
    case escape(0x4a, 184):
      return report(20, machine.rm_vid_heap_control(file, args));
    case escape(0x4e, 56):
      return report(40, machine.rm_map_memory(file, args));
    case escape(0x4f, 32):  // RM_UNMAP_MEMORY
      return report(24, check_object(machine, file, args, 8));
    case escape(0x5e, 40):  // RM_UPDATE_DEVICE_MAPPING_INFO
      return report(32, check_object(machine, file, args, 8));
    default:
      return fail(EINVAL);
  }
}

void release(Machine& machine, int number) {
  while (number != 0 && --machine.files.at(number).holders == 0) {
    std::erase_if(machine.clients, [&](const auto& entry) { return entry.second.file == number; });
    for (auto& [handle, client] : machine.clients) {
      std::erase_if(client.os_events, [&](const auto& entry) { return entry.second == number; });
    }
    number = machine.files.extract(number).mapped().control;
  }
}

class OpenFile final : public DriverFile {
 public:
  OpenFile(Machine& machine, File& file) : machine_(machine), file_(file) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() override {
    const std::scoped_lock lock(machine_.mutex);
    release(machine_, file_.number);
  }

  SysResult<int64_t> ioctl(uint32_t request, uint64_t argument) override {
    const std::scoped_lock lock(machine_.mutex);
    if (file_.node == Node::kUvm) {
      TRY(machine_.uvm_ioctl(file_, request, argument));
      return 0;
    }
    Params args((request >> 16) & 0x3fff);
    if (args.bytes.empty()) return fail(EINVAL);
    TRY(machine_.host.copy_from_user(args.bytes, argument));
    const SysResult<> outcome = dispatch(machine_, file_, request, args);
    TRY(machine_.host.copy_to_user(argument, args.bytes));  // even after a failure
    TRY(outcome);
    return 0;
  }

  SysResult<std::vector<Pages>> pages(Extent offsets, Access /*access*/) override {
    const std::scoped_lock lock(machine_.mutex);
    if (offsets.empty() || !page_aligned(offsets.start)) return fail(EINVAL);
    if (file_.node == Node::kUvm) {
      if (!file_.uvm_flags) return fail(EBADFD);
      const auto zeros = TRY(machine_.make_pages(offsets.length()));
      return std::vector{Pages{offsets, zeros->descriptor(), 0, zeros}};
    }
    if (!file_.armed || offsets.start != 0) return fail(EINVAL);
    Pages shown = *file_.armed;
    if (file_.node == Node::kGpu && offsets.end != shown.offsets.end) return fail(ENXIO);
    if (offsets.end > shown.offsets.end) return fail(ERANGE);
    shown.offsets = offsets;
    return std::vector{shown};
  }

  int number() const override { return file_.number; }
  int poll_descriptor() const override {
    return file_.wait_queue ? file_.wait_queue->descriptor() : -1;
  }

 private:
  Machine& machine_;
  File& file_;
};

class Driver final : public Backend {
 public:
  Driver(ModelHost& host, const ModelSettings& settings) : machine_{.host = host} {
    for (uint32_t minor = 0; minor < kForeignGpu.instance; ++minor) {
      const std::string node = "/dev/nvidia" + std::to_string(minor);
      if (std::ranges::count(settings.nodes, node) == 0) continue;
      nodes_.emplace(node, Node::kGpu);
      machine_.gpus.push_back(gpu_at(minor));
    }
    const Object memory{.parent = kForeignClient,
                        .type = kMemoryLocalUser,
                        .gpu = kForeignGpu,
                        .memory = std::make_shared<Memory>(Memory{.size = kForeignBytes})};
    machine_.clients[kForeignClient].objects = {{kForeignClient, {.type = kRootClient}},
                                                {kForeignMemory, memory}};
  }

  SysResult<std::unique_ptr<DriverFile>> open(const std::string& node, Access /*access*/) override {
    const auto found = nodes_.find(node);
    if (found == nodes_.end()) return fail(ENOENT);
    const std::scoped_lock lock(machine_.mutex);
    if (machine_.last_file == std::numeric_limits<int>::max()) return fail(ENFILE);
    File file{.number = ++machine_.last_file, .node = found->second};
    if (file.node != Node::kUvm) {
      // A host with no wait queues has no pollers either.
      auto queue = machine_.host.make_wait_queue();
      if (queue || queue.error() != Errno{ENOSYS}) file.wait_queue = TRY(std::move(queue));
    }
    File& kept = machine_.files[machine_.last_file] = std::move(file);
    return std::make_unique<OpenFile>(machine_, kept);
  }

 private:
  std::map<std::string, Node> nodes_ = {{"/dev/nvidiactl", Node::kControl},
                                        {"/dev/nvidia-uvm", Node::kUvm}};
  Machine machine_;
};

}  // namespace
}  // namespace model

std::unique_ptr<Backend> make_model(ModelHost& host, const ModelSettings& settings) {
  return std::make_unique<model::Driver>(host, settings);
}

}  // namespace devgate::drivers::nvidia
