// Makes and ends sandboxes, inside devgated or inside `devgate run`. All its state is in files and
// locks, so sandboxes outlive it, and several brokers can share a host.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "policy/catalog.h"
#include "proxy/broker/folder.h"

namespace devgate {

struct BrokerOptions {
  std::filesystem::path state_dir;
  std::filesystem::path audit_dir;
  std::vector<std::string> offered;
  Sources sources;
};

// With the usual folders for this user, and the standard sources.
Result<BrokerOptions> default_broker_options();

struct SandboxRequest {
  std::vector<std::string> devices;
  Sources sources;  // added to the broker's
  std::string audit_log;
};

struct SandboxState {
  SandboxRecord record;
  SandboxFolder folder;
  Counters counters;
};

class Broker {
 public:
  // Checks the kernel and the state folder.
  static Result<Broker> make(BrokerOptions options);

  // Checks the broker's own policies and the devices that it offers.
  Result<> check() const;

  Result<SandboxState> create(const SandboxRequest& request) const;

  // The live sandboxes. It clears away what the others have left.
  std::vector<SandboxState> survey() const;

  // False if there is no such sandbox.
  Result<bool> destroy(const std::string& id) const;

 private:
  explicit Broker(BrokerOptions options) : options_(std::move(options)) {}

  std::filesystem::path sandboxes() const { return options_.state_dir / "sandboxes"; }
  SysResult<UniqueFd> lock_sandboxes() const;
  SysResult<UniqueFd> claim_folder(const SandboxFolder& folder) const;
  Result<SandboxState> try_create(const SandboxRequest& request) const;

  BrokerOptions options_;
};

}  // namespace devgate
