// What the command line asks of the daemon, or of a broker of its own if there is none.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "proxy/broker/broker.h"
#include "proxy/broker/reload.h"

namespace devgate {

using Lines = std::vector<std::string>;

// Its calls may be concurrent.
class Admin : public Interface {
 public:
  virtual Result<SandboxState> create(const SandboxRequest& request) = 0;
  // Once that sandbox has ended. Gives a line for each of its devices that is not ready.
  virtual Lines finish(const SandboxState& sandbox, const SandboxRequest& request) = 0;

  virtual Result<std::vector<SandboxState>> sandboxes() = 0;
  virtual Result<Lines> revoke(const std::string& sandbox) = 0;  // gives lines as `finish` does

  virtual Result<std::vector<DeviceStatus>> devices() = 0;
  virtual Result<Lines> reset(const std::string& spec, bool new_tenant) = 0;  // gives their names
  virtual Result<DrainProgress> drain(const std::string& spec, bool only_watch) = 0;
  virtual Result<bool> resume(const std::string& spec) = 0;
  virtual Result<Lines> quarantine(const std::string& spec, const std::string& reason) = 0;
  virtual Result<Reloaded> reload(bool dry_run) = 0;
  virtual Result<std::string> audit_dir() = 0;
};

// Fails if a daemon is set up and does not answer, unless the command line says to do without it.
Result<std::unique_ptr<Admin>> find_admin(bool no_daemon);

// A node by its real path, and any other spec as it is.
Result<std::string> resolve_spec(const std::string& spec);

// The daemon's client lies in a module, since merely loading gRPC would double the time that a run
// with no daemon takes to start.
using ConnectToDaemon = Result<std::unique_ptr<Admin>> (*)(const std::string& socket);
extern "C" const ConnectToDaemon kConnectToDaemon;

}  // namespace devgate
