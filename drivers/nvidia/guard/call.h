// One request as the guard's handlers see it, and what the guard remembers of the sandbox.
#pragma once

#include <shared_mutex>

#include "drivers/api/guard.h"
#include "drivers/nvidia/guard/fields.h"
#include "drivers/nvidia/guard/granted_gpus.h"
#include "drivers/nvidia/guard/object_tree.h"

namespace devgate::drivers::nvidia::guard {

// A range of a UVM file into which the driver's objects are mapped.
struct ExternalRange {
  uint64_t length = 0;
  std::set<Pin> pins;
};

// The state of one open file, apart from its clients.
struct FileState {
  std::map<uint64_t, Object> exported;       // by slot; only those that hold charges
  std::map<uint64_t, ExternalRange> ranges;  // by their start
  bool is_mapped = false;                    // if so, the driver's file can outlive the gate's
  bool reaches_worker = false;               // UVM was initialised with access to worker memory
};

struct Sandbox {
  explicit Sandbox(const policy::Profile& described) : profile(described), gpus(described) {}

  // Checks that the quota has room for `wanted` more objects.
  Checked<> check_room(uint64_t wanted) const;

  const policy::Profile& profile;
  GrantedGpus gpus;
  // VRAM in use, by GPU and allocating process. Charges point into this map, so it outlives `tree`.
  std::map<std::pair<uint32_t, pid_t>, uint64_t> vram_bytes;
  ObjectTree tree;
  std::unordered_map<const DriverFile*, FileState> files;
  uint64_t held_by_files = 0;  // slots, ranges and their pins, which count as objects
  uint64_t object_quota = 0;
  uint64_t memblock_size = 0;  // the host's

  // Calls that run without the guard's lock share this mutex. A call that could invalidate their
  // checks holds it exclusively: a freed client's handle can pass to another tenant at once.
  std::shared_mutex unlocked_calls;
};

struct Call {
  Sandbox& sandbox;
  const policy::Ioctl& ioctl;
  DriverFile& file;
  RequestServices& services;
  Fields argument;
  Fields parameters;
  std::function<void()> on_success;
  std::unique_lock<std::shared_mutex> exclusive;  // held until the driver has answered

  void wait_for_unlocked_calls() { exclusive = std::unique_lock(sandbox.unlocked_calls); }
};

using Handler = Checked<Disposition> (*)(Call&);

}  // namespace devgate::drivers::nvidia::guard
