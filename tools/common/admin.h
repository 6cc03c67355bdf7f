// What the command line asks of the daemon, or of a broker of its own if there is none.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "proxy/broker/broker.h"
#include "proxy/broker/reload.h"

namespace devgate::common {

using Lines = std::vector<std::string>;

// Several threads may call these methods at once.
class Admin : public drivers::Interface {
 public:
  virtual Result<broker::SandboxState> create(const broker::SandboxRequest& request) = 0;
  // Call this once the sandbox has ended. Gives a line for each of its devices that is not ready.
  virtual Lines finish(const broker::SandboxState& sandbox,
                       const broker::SandboxRequest& request) = 0;

  virtual Result<std::vector<broker::SandboxState>> sandboxes() = 0;
  virtual Result<Lines> revoke(const std::string& sandbox) = 0;  // gives lines as `finish` does

  virtual Result<std::vector<lease::DeviceStatus>> devices() = 0;
  virtual Result<Lines> reset(const std::string& spec, bool new_tenant) = 0;  // gives their names
  virtual Result<lease::DrainProgress> drain(const std::string& spec, bool only_watch) = 0;
  virtual Result<bool> resume(const std::string& spec) = 0;
  virtual Result<Lines> quarantine(const std::string& spec, const std::string& reason) = 0;
  virtual Result<broker::ReloadResult> reload(bool dry_run) = 0;
  virtual Result<std::string> audit_dir() = 0;
};

// Fails if a daemon is set up and does not answer, unless `no_daemon` is set.
Result<std::unique_ptr<Admin>> find_admin(bool no_daemon);

// Gives a node's real path. Any other spec comes back unchanged.
Result<std::string> resolve_spec(const std::string& spec);

// The daemon's client is a loadable module, since merely loading gRPC would double the start-up
// time of a run with no daemon.
using ConnectToDaemon = Result<std::unique_ptr<Admin>> (*)(const std::string& socket);
extern "C" const ConnectToDaemon kConnectToDaemon;

}  // namespace devgate::common
