// The frontend for unmodified programs. It turns their trapped system calls into requests.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "proxy/os/files.h"
#include "proxy/worker/frontend/ring/frontend.h"
#include "proxy/worker/frontend/seccomp/file_calls.h"
#include "proxy/worker/frontend/seccomp/listeners.h"
#include "proxy/worker/frontend/seccomp/task_caller.h"
#include "proxy/worker/gate/gate.h"

namespace devgate::frontend {

// It starts threads that never end, so it must last as long as the process.
class SeccompFrontend {
 public:
  struct Nodes {
    std::map<os::FileId, std::string> granted;  // each real node's path, by its placeholder node
    std::set<std::string> known;                // the node paths of all profiles
  };

  SeccompFrontend(gate::Gate& gate, SandboxTasks& tasks, RingFrontend& rings, Nodes nodes);

  // Serves the tasks under a filter until the last exits. `listener` must come from the supervisor.
  SysResult<> serve(os::UniqueFd listener) { return listeners_.add(std::move(listener)); }
  // Checks and serves the listener of a process that the runtime started inside a container.
  Checked<> serve_exec_process(os::UniqueFd listener);

 private:
  struct Routed {
    gate::Request request;
    const gate::GrantedDevice* device = nullptr;  // null if it is not granted
    uint64_t interrupted = 0;                     // as in FileCall
  };

  void handle(const os::Listener& listener, const os::Notification& notification,
              Listeners::ThreadInfo thread_info);
  SysResult<> open_ring(task::TrappedCall& call);
  // Returns nothing if the call is not for a device.
  // An OpenRequest points into `path`.
  std::optional<Routed> route(task::TrappedCall& call, std::string& path);
  std::optional<Routed> route_open(task::TrappedCall& call, int dir, uint64_t address, int flags,
                                   std::string& path);
  Routed open_of(const std::string& path, int flags) const;
  void submit(task::TrappedCall& call, Routed routed);

  // Returns false if the call is not for a device.
  bool serve_file_call(task::TrappedCall& call, const FileCall& asked, bool overloaded);
  // `id` is that of a placeholder node, or has device 0 and a proxy descriptor's inode.
  std::optional<Description> describe_file(os::FileId id);

  gate::Gate& gate_;
  SandboxTasks& tasks_;
  RingFrontend& rings_;
  Nodes nodes_;
  Listeners listeners_;
};

}  // namespace devgate::frontend
