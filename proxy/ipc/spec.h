// What the broker tells a worker or a hand-over, and what it remembers of a sandbox.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "drivers/api/device.h"
#include "policy/rules/canonical_policy.h"
#include "policy/rules/catalog.h"
#include "proxy/os/files.h"
#include "proxy/os/process.h"

namespace devgate::ipc {

// Kept in the sandbox's directory, so that a restarted daemon can recover the sandbox.
struct SandboxRecord {
  int version = 1;
  std::string id;
  std::vector<drivers::Device> devices;
  std::string audit_log;
  bool own_audit_log = false;        // named by the broker, not by the user
  std::vector<std::string> cgroups;  // the file that a process writes to, to join each
  std::string tenant;
  policy::Environment environment;
  std::string container;
  std::string policy_digest;
  std::optional<uid_t> caller;  // who leased it, unless that is the broker's user
  std::string pod;
  std::string release;  // of its worker
};

struct PlaceholderNode {
  os::FileId id;
  std::string path;
};

struct WorkerSpec {
  SandboxRecord sandbox;
  policy::Sources sources;
  std::vector<PlaceholderNode> stand_in_nodes;  // The stored format has this name.
  std::set<std::string> known_nodes;            // of every profile, granted or not
  // If `sources` holds a tenant's policy, the policies that the jail is made from in its place.
  std::vector<Source> trusted_policies;
};

// Kept in the sandbox's directory, for reloads.
struct PolicyHistory {
  int version = 1;
  policy::Sources first;      // all that the sandbox started with
  policy::Sources requested;  // the part of `first` that came with the request
  policy::CanonicalPolicy in_force;
};

struct RevisionSpec {
  policy::Sources sources;
  std::string digest;
  bool within_first = false;  // the sandbox's first policies still apply too
};

// The control messages that a running worker accepts. Each carries a descriptor.
enum class WorkerCommand : int32_t {
  kRevise,   // a memfd that holds a RevisionSpec
  kTrace,    // a stream socket
  kMoveLog,  // the audit log's new file
};

struct WorkerReply {
  int32_t error = 0;
};

struct HandOverSpec {
  drivers::Device device;
  std::string record;       // as the ledger stores it
  bool new_tenant = false;  // if it succeeds, the last tenant is forgotten
  policy::Sources sources;
  std::string state_dir;
  std::string audit_dir;
};

std::string encode(const SandboxRecord& record);
std::string encode(const WorkerSpec& spec);
std::string encode(const HandOverSpec& spec);
std::string encode(const PolicyHistory& history);
std::string encode(const RevisionSpec& spec);
Result<SandboxRecord> decode_record(std::string_view bytes);
Result<WorkerSpec> decode_spec(std::string_view bytes);
Result<HandOverSpec> decode_hand_over_spec(std::string_view bytes);
Result<PolicyHistory> decode_policy_history(std::string_view bytes);
Result<RevisionSpec> decode_revision_spec(std::string_view bytes);

std::vector<std::string> profiles_of(std::span<const drivers::Device> devices);

}  // namespace devgate::ipc

namespace devgate::hand_over {
enum Inherited : uint8_t { kSpecFile = os::kFirstInherited, kDeviceLock };
}  // namespace devgate::hand_over

namespace devgate::worker {

// The descriptors that a worker starts with.
enum Inherited : uint8_t {
  kReadyChannel = os::kFirstInherited,
  kSpecFile,
  kAuditFile,
  kCountersFile,
  kGateSocket,
  kRingSocket,
  kListenerChannel,
  kLookupChannel,
  kTracerChannel,
  kWorkerSocket,
  kExitPipe,  // its executors hold it too
  kDenialsFile,
  kTraceSocket,           // where the caller can ask for a trace, once
  kFirstMemoryAttribute,  // and so on, for each device that has one
};

}  // namespace devgate::worker
