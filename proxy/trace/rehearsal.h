// Runs the real gate and guards on a trace's entries, in place of a sandbox and its devices.
#pragma once

#include <atomic>
#include <map>
#include <memory>

#include "drivers/model_host.h"
#include "proxy/gate/gate.h"
#include "proxy/trace/playback.h"
#include "proxy/worker/spec.h"

namespace devgate::trace {

struct Verdict {
  Checked<Rule> decision;
  bool guessed = false;  // a guard needed a reply from the device that the trace lacks
};

class Rehearsal {
 public:
  enum class Devices : uint8_t {
    kBlank,
    kModels,  // a device's model, if it has one, supplies the replies that the trace lacks
  };

  // `catalog` must outlive the result.
  static Result<std::unique_ptr<Rehearsal>> make(const SandboxRecord& sandbox,
                                                 const Catalog& catalog,
                                                 Devices devices = Devices::kBlank);

  // Replays a request. Fails if the entry does not fit the sandbox's devices and their profiles.
  Result<Verdict> judge(const Entry& entry);
  // Replays an entry that is not a request.
  void follow(const Entry& entry);

  Gate& gate() { return gate_; }
  // Returns null for an open of a node that was not granted. Call `judge` on the entry first.
  const GrantedDevice* device_of(const Entry& entry) const;

 private:
  class StandIn;
  using Ended = std::shared_ptr<std::atomic<bool>>;

  explicit Rehearsal(UniqueFd nowhere);

  Result<FileRef> file_of(const FileFacts& facts);
  Presence presence_of(Client client);

  std::unique_ptr<ModelHost> model_host_;
  Counters counters_;
  AuditLog audit_;
  Gate gate_;
  std::map<uint64_t, FileRef> files_;  // by their ids in the trace
  std::map<uint64_t, Allowance> handles_;
  std::map<Client, Ended> clients_;
  std::vector<Backlog> backlogs_;  // one for each device, and a last one for opens
};

}  // namespace devgate::trace
