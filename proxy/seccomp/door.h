// The door for unmodified programs: their trapped system calls become requests.
#pragma once

#include <atomic>
#include <map>
#include <optional>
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
  // `nodes` maps each stand-in node to the path of the real one.
  SeccompDoor(Gate& gate, SandboxTasks& tasks, RingDoor& rings, std::map<FileId, std::string> nodes,
              UniqueFd listener);

 private:
  struct Routed {
    Request request;
    const GrantedDevice* device = nullptr;
    bool close_on_exec = true;  // for a descriptor that it returns
  };

  bool add_thread();
  void serve(size_t thread);
  SysResult<> give_ring(TrappedCall& call);
  // Empty if the call is not ours.
  std::optional<Routed> route(TrappedCall& call);
  std::optional<Routed> route_open(TrappedCall& call, int folder, uint64_t path, int flags);
  void submit(TrappedCall& call, Routed routed);

  Gate& gate_;
  SandboxTasks& tasks_;
  RingDoor& rings_;
  std::map<FileId, std::string> nodes_;
  Listener listener_;
  CallsInFlight in_flight_;
  std::atomic<size_t> threads_ = 0;
  std::atomic<size_t> idle_ = 0;
};

}  // namespace devgate
