// The daemon's background work. It hands devices over as soon as their sandboxes end, ends a
// sandbox whose device has gone, and logs how the sandboxes and the inventory change.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>

#include "tools/devgated/daemon_state.h"

namespace devgate::daemon {

class Reconciler {
 public:
  explicit Reconciler(const DaemonState& daemon_state);

  // Remembers a new sandbox, so that its end is logged even if it is gone before the next pass.
  void track(const ipc::SandboxRecord& sandbox) { known_[sandbox.id] = sandbox; }

  // Makes one pass. Gives whether another is needed, because no signal will announce some change.
  bool run_pass();
  void log_inventory();

 private:
  void log_endings(std::span<const broker::SandboxState> live);
  void log_damage(std::span<const broker::SandboxState> live);

  const DaemonState& daemon_state_;
  std::map<std::string, ipc::SandboxRecord> known_;
  std::set<std::string> inherited_;  // sandboxes whose processes are not our children
  std::set<std::string> ending_;
  std::set<std::string> damaged_;
  std::map<std::string, std::string> logged_;
  std::string problem_;  // the last hand-over error that was logged
};

}  // namespace devgate::daemon
