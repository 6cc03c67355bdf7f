// A sandbox's record on disk. There are two copies, so that a sandbox with one damaged still gets
// its reloads, counts towards its tenant's limits, and is ended if its device goes.
#pragma once

#include <string>

#include "proxy/ipc/sandbox_dir.h"

namespace devgate::ipc {

// Replaces each copy atomically, which also repairs a damaged one.
Result<> store_record(const SandboxDir& dir, const SandboxRecord& record);

struct StoredRecord {
  SandboxRecord record;
  std::string damage;  // empty if the first copy is whole
};

// Fails if both copies are damaged.
Result<StoredRecord> load_record(const SandboxDir& dir);

}  // namespace devgate::ipc
