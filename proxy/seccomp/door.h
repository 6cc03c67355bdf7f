// The door for unmodified programs: their trapped system calls become requests.
#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "proxy/gate/gate.h"
#include "proxy/os/files.h"
#include "proxy/ring/door.h"
#include "proxy/seccomp/calls_in_flight.h"
#include "proxy/seccomp/task_caller.h"

namespace devgate {

// It starts threads that never end, so it must last as long as the process.
class SeccompDoor {
 public:
  struct Nodes {
    std::map<FileId, std::string> granted;  // the real one's path, by its stand-in
    std::set<std::string> known;            // as profiles spell them
  };

  SeccompDoor(Gate& gate, SandboxTasks& tasks, RingDoor& rings, Nodes nodes, UniqueFd listener);

 private:
  struct Routed {
    Request request;
    const GrantedDevice* device = nullptr;  // null if it is not granted
    bool close_on_exec = true;              // for a descriptor that it returns
  };

  bool add_thread();
  void serve(size_t thread);
  SysResult<> give_ring(TrappedCall& call);
  // Empty if the call is not ours.
  std::optional<Routed> route(TrappedCall& call, std::string& path);  // which an open refers to
  std::optional<Routed> route_open(TrappedCall& call, int folder, uint64_t address, int flags,
                                   std::string& path);
  void submit(TrappedCall& call, Routed routed);

  Gate& gate_;
  SandboxTasks& tasks_;
  RingDoor& rings_;
  Nodes nodes_;
  Listener listener_;
  CallsInFlight in_flight_;
  std::atomic<size_t> threads_ = 0;
  std::atomic<size_t> idle_ = 0;
};

}  // namespace devgate
