// The door for unmodified programs: their trapped system calls become requests.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "proxy/gate/gate.h"
#include "proxy/os/files.h"
#include "proxy/ring/door.h"
#include "proxy/seccomp/listeners.h"
#include "proxy/seccomp/task_caller.h"

namespace devgate {

// It starts threads that never end, so it must last as long as the process.
class SeccompDoor {
 public:
  struct Nodes {
    std::map<FileId, std::string> granted;  // the real one's path, by its stand-in
    std::set<std::string> known;            // as profiles spell them
  };

  SeccompDoor(Gate& gate, SandboxTasks& tasks, RingDoor& rings, Nodes nodes);

  // Serves the tasks under a filter until the last has gone. The escort has vetted its listener.
  SysResult<> serve(UniqueFd listener) { return listeners_.add(std::move(listener)); }
  // The same for one that comes from inside a container.
  Checked<> serve_entrant(UniqueFd listener);

 private:
  struct Routed {
    Request request;
    const GrantedDevice* device = nullptr;  // null if it is not granted
    bool close_on_exec = true;              // for a descriptor that it returns
  };

  void handle(const Listener& listener, const Notification& notification, Listeners::Turn turn);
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
  Listeners listeners_;
};

}  // namespace devgate
