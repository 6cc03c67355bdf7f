// A sandbox's share of its GPUs, and the buffers, queues and events of its processes.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "drivers/amd/common/abi.h"
#include "drivers/amd/common/share.h"
#include "drivers/amd/guard/rules.h"
#include "drivers/api/driver_process.h"
#include "policy/base/meter.h"

namespace devgate::drivers::amd::guard {

struct Gpu {
  Gpu(const Device& granted, const Share& given);

  // Returns a property of the whole GPU from the driver's topology, or zero if the key is missing.
  uint64_t property(const std::string& key) const;

  const Device& device;
  uint32_t id;
  Share share;
  Meter vram_bytes{0, kVramBytes};
  Meter queues{0, kQueues};
  // Unlike the meter, this leaves out freed buffers that are still mapped, as those go unnoticed.
  uint64_t vram_in_use = 0;
  std::function<void(uint64_t)> report_vram = [](uint64_t /*bytes*/) {};
};

struct Buffer {
  kfd_ioctl_alloc_memory_of_gpu_args asked;
  uint64_t bytes = 0;  // the size of the backing memory
  uint64_t driver_handle = 0;
  bool imitates_gtt = false;  // the driver has it as USERPTR, since it cannot export GTT
  std::set<uint32_t> mapped_on;
  uint64_t offset = 0;                     // in a render node, as the sandbox is told
  std::shared_ptr<ExportedMemory> memory;  // null unless the sandbox can map it
  DmaMemory host_pages;                    // the pages behind a USERPTR buffer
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
  std::optional<Extent> units;      // the compute units that the queue is limited to
  uint64_t doorbell = 0;            // its place among the process's doorbells
  std::optional<uint64_t> counter;  // the address of an SDMA queue's activity counter
  std::optional<SaveArea> save_area;
  Charge charge;
};

// One process's state. The guard issues the sandbox's handles and offsets, and never reuses one.
struct Context {
  std::optional<uint32_t> driver_minor;
  std::set<uint32_t> acquired_by_guard;  // GPUs whose render file the guard has opened
  std::map<uint64_t, std::shared_ptr<Buffer>> buffers;  // by handle
  std::map<uint64_t, const Buffer*> buffers_by_offset;
  uint32_t last_handle = 0;
  uint64_t next_offset = uint64_t{1} << 32;
  bool has_event_page = false;
  std::map<uint32_t, Charge> events;
  std::map<uint32_t, std::shared_ptr<Queue>> queues;
  std::map<uint32_t, std::shared_ptr<Relay>> relays;                // by GPU
  std::map<uint32_t, std::shared_ptr<ExportedMemory>> flush_pages;  // by GPU
  std::vector<std::shared_ptr<Queue>> abandoned;  // the driver failed to destroy these

  bool is_unused() const {
    return last_handle == 0 && !has_event_page && events.empty() && relays.empty() &&
           abandoned.empty() && acquired_by_guard.empty();
  }
};

class Resources {
 public:
  // Every limit is zero until this is called.
  void set_limits(const policy::Quota& quota);

  void add_gpu(const Device& device, const Share& share) { gpus_.emplace_back(device, share); }
  Checked<Gpu*> gpu(uint64_t id);

  Context& context_of(const DriverProcess& process) { return contexts_[&process]; }
  void forget_if_unused(const DriverProcess& process);
  void end(const DriverProcess& process);

  void report_vram_to(const Device& device, const std::function<void(uint64_t)>& report);
  // Counts a buffer that the driver has allocated.
  void count(const Buffer& buffer) { change_vram_in_use(buffer, true); }

  // Takes a buffer that the driver has freed. It stays charged until the sandbox has unmapped it.
  void retire(std::shared_ptr<Buffer> buffer);
  void refund_unmapped();

  Meter& gtt_bytes() { return gtt_bytes_; }
  Meter& buffers() { return buffers_; }
  Meter& events() { return events_; }

 private:
  void change_vram_in_use(const Buffer& buffer, bool allocated);

  std::list<Gpu> gpus_;
  Meter gtt_bytes_{0, kGttBytes};
  Meter buffers_{0, kBuffers};
  Meter events_{0, kEvents};
  std::vector<std::shared_ptr<Buffer>> retired_;
  std::map<const DriverProcess*, Context> contexts_;
};

}  // namespace devgate::drivers::amd::guard
