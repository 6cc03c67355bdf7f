// What a sandbox has of its GPUs, and what each of its processes has made of that.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "drivers/amd/abi.h"
#include "drivers/amd/guard/rules.h"
#include "drivers/amd/share.h"
#include "drivers/driver_process.h"
#include "policy/meter.h"

namespace devgate::amd::guard {

struct Gpu {
  Gpu(const Device& granted, const Share& given);

  // Of the whole GPU, as the driver's topology has it. Zero if that lacks the key.
  uint64_t property(const std::string& key) const;

  const Device& device;
  uint32_t id;
  Share share;
  Meter vram_bytes{0, kVramBytes};
  Meter queues{0, kQueues};
};

struct Buffer {
  kfd_ioctl_alloc_memory_of_gpu_args asked;
  uint64_t bytes = 0;  // that back it
  uint64_t driver_handle = 0;
  bool imitates_gtt = false;  // the driver has it as USERPTR, since it cannot export GTT
  std::set<uint32_t> mapped_on;
  uint64_t offset = 0;                 // in a render node, as the sandbox is told
  std::shared_ptr<LentMemory> memory;  // null unless the sandbox can map it
  DmaMemory host_pages;                // behind USERPTR
  Charge handle_charge;
  Charge bytes_charge;
  std::shared_ptr<const void> pinned_charge;

  bool has(uint32_t flag) const { return (asked.flags & flag) != 0; }
};

struct SaveArea {
  uint64_t address = 0;
  uint64_t driver_handle = 0;
  Charge charge;
};

struct Queue {
  Gpu* gpu = nullptr;
  std::optional<Extent> units;  // the compute units that it is held to
  uint64_t doorbell = 0;        // among the process's
  std::optional<SaveArea> save_area;
  Charge charge;
};

// One process's. The sandbox's handles and offsets are made here, and never reused.
struct Context {
  std::optional<uint32_t> driver_minor;
  std::map<uint64_t, std::shared_ptr<Buffer>> buffers;  // by handle
  std::map<uint64_t, const Buffer*> buffers_by_offset;
  uint32_t last_handle = 0;
  uint64_t next_offset = uint64_t{1} << 32;
  bool has_event_page = false;
  std::map<uint32_t, Charge> events;
  std::map<uint32_t, std::shared_ptr<Queue>> queues;
  std::map<uint32_t, std::shared_ptr<Relay>> relays;            // by GPU
  std::map<uint32_t, std::shared_ptr<LentMemory>> flush_pages;  // by GPU
  std::vector<std::shared_ptr<Queue>> abandoned;                // which the driver would not undo

  bool is_unused() const {
    return last_handle == 0 && !has_event_page && events.empty() && relays.empty() &&
           abandoned.empty();
  }
};

class Holdings {
 public:
  // Until then, nothing can be had.
  void set_limits(const Quota& quota);

  void add_gpu(const Device& device, const Share& share) { gpus_.emplace_back(device, share); }
  Checked<Gpu*> gpu(uint64_t id);

  Context& context_of(const DriverProcess& process) { return contexts_[&process]; }
  void forget_if_unused(const DriverProcess& process);
  void end(const DriverProcess& process);

  // The driver has let go of it. It stays charged until the sandbox has too.
  void retire(std::shared_ptr<Buffer> buffer);
  void refund_what_is_gone();

  Meter& gtt_bytes() { return gtt_bytes_; }
  Meter& buffers() { return buffers_; }
  Meter& events() { return events_; }

 private:
  std::list<Gpu> gpus_;
  Meter gtt_bytes_{0, kGttBytes};
  Meter buffers_{0, kBuffers};
  Meter events_{0, kEvents};
  std::vector<std::shared_ptr<Buffer>> retired_;
  std::map<const DriverProcess*, Context> contexts_;
};

}  // namespace devgate::amd::guard
