// The driver's state. One lock covers all of it.
#pragma once

#include <array>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "drivers/amd/common/abi.h"
#include "drivers/amd/model/events.h"
#include "drivers/amd/model/gpu_vm.h"
#include "drivers/amd/model/model.h"
#include "drivers/amd/model/ring_processor.h"

namespace devgate::drivers::amd::model {

constexpr uint32_t gpu_id_in(uint64_t handle) { return static_cast<uint32_t>(handle >> 32); }

// One open of a render node.
struct RenderState {
  size_t gpu = 0;
  bool adopted = false;  // by ACQUIRE_VM
};

struct Queue;

// One process's part of one GPU.
struct ProcessDevice {
  size_t gpu = 0;
  GpuVm vm;
  std::shared_ptr<RenderState> render_file{};  // null until ACQUIRE_VM
  std::map<uint32_t, Buffer> buffers{};        // by the low half of their handles
  std::map<uint32_t, Queue*> doorbells{};      // by slot
  bool faulted = false;                        // a fault stops the queues permanently
};

struct Queue {
  QueueRecord record;
  ProcessDevice* device = nullptr;
  uint32_t slot = 0;
  std::unique_ptr<RingProcessor> processor;
  std::vector<uint64_t> held{};  // the addresses of its buffers, where the driver checks them
  uint64_t held_ring = 0;

  bool active() const { return record.percentage > 0 && processor->ring().base != 0; }
  bool runs() const {
    return active() && record.type != KFD_IOC_QUEUE_TYPE_COMPUTE && !device->faulted;
  }
  QueueRecord snapshot() const;
};

// What the driver keeps for a process from its first open of /dev/kfd to its exit.
struct Context {
  Context(Machine& owner, uint64_t id);

  SysResult<ProcessDevice*> device(uint32_t gpu_id);
  // Like `device`, but fails with `unbound` before ACQUIRE_VM.
  SysResult<ProcessDevice*> bound_device(uint32_t gpu_id, int unbound = ENODEV);
  SysResult<Buffer*> buffer(uint64_t handle, int unknown = EINVAL);

  Machine& machine;
  uint64_t process;
  bool exited = false;
  bool xnack;
  bool runtime_enabled = false;
  uint64_t event_page_handle = 0;
  Events events;
  std::vector<ProcessDevice> devices;  // every GPU of the host
  std::map<uint32_t, Queue> queues;
};

struct Machine {
  Machine(Chip chip, ModelHost& model_host, const Options& chosen);

  bool has(uint32_t minor_version) const { return options.minor_version >= minor_version; }
  std::optional<size_t> gpu_of(uint32_t gpu_id) const;
  uint64_t doorbell_bytes() const { return std::max(kDoorbellBytes, options.page_size); }
  // Rounds up to the host's pages.
  std::optional<uint64_t> whole_pages(uint64_t size) const;

  void note_call(Call::Kind kind, uint32_t nr);
  void note_gpu_id(uint32_t gpu_id) { journal.calls.back().gpu_ids.push_back(gpu_id); }
  void note_store(const Store& store) {
    latest_stores[journal.store_count++ % kJournalDepth] = store;
  }

  ModelHost& host;
  const Spec& spec;
  const Options options;

  std::mutex mutex;
  Journal journal;
  std::array<Store, kJournalDepth> latest_stores{};
  std::map<uint64_t, std::shared_ptr<Context>> contexts;
  std::map<uint32_t, std::shared_ptr<RenderState>> render_files;  // by number
  uint32_t next_file_number = 0x7100'0000;                        // no real descriptor's
  uint64_t next_mmap_offset = uint64_t{1} << 32;

  // The poller sleeps unless a queue is waiting for something that no doorbell write signals.
  bool stalled = false;
  std::condition_variable_any on_stall;
  std::jthread poller;  // last, so that it ends first
};

}  // namespace devgate::drivers::amd::model
