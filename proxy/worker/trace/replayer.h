// Runs the real gate and guards on a trace's entries, in place of a sandbox and its devices.
#pragma once

#include <atomic>
#include <map>
#include <memory>

#include "drivers/api/model_host.h"
#include "proxy/ipc/spec.h"
#include "proxy/worker/gate/gate.h"
#include "proxy/worker/trace/playback.h"

namespace devgate::trace {

struct Verdict {
  Checked<Rule> decision;
  bool guessed = false;  // a guard needed a reply from the device that the trace lacks
};

class Replayer {
 public:
  enum class Devices : uint8_t {
    kNull,
    kModels,  // a device's model, if it has one, supplies the replies that the trace lacks
  };

  // `catalog` must outlive the result.
  static Result<std::unique_ptr<Replayer>> make(const ipc::SandboxRecord& sandbox,
                                                const policy::Catalog& catalog,
                                                Devices devices = Devices::kNull);

  // Replays a request. Fails if the entry does not fit the sandbox's devices and their profiles.
  Result<Verdict> replay(const Entry& entry);
  // Replays an entry that is not a request.
  void follow(const Entry& entry);

  gate::Gate& gate() { return gate_; }
  // Returns null for an open of a node that was not granted. Call `replay` on the entry first.
  const gate::GrantedDevice* device_of(const Entry& entry) const;

 private:
  class ReplayCaller;
  using Ended = std::shared_ptr<std::atomic<bool>>;

  explicit Replayer(os::UniqueFd nowhere);

  Result<gate::FileRef> file_of(const FileInfo& info);
  gate::ClientLiveness liveness_of(Client client);

  std::unique_ptr<drivers::ModelHost> model_host_;
  ipc::Counters counters_;
  gate::AuditLog audit_;
  gate::Gate gate_;
  std::map<uint64_t, gate::FileRef> files_;  // by their ids in the trace
  std::map<uint64_t, gate::Allowance> handles_;
  std::map<Client, Ended> clients_;
  std::vector<Backlog> backlogs_;  // one for each device, and a last one for opens
};

}  // namespace devgate::trace
