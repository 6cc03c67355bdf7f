// A sandbox's record on disk. There are two copies, so that a sandbox with one damaged still gets
// its reloads, counts towards its tenant's limits, and is ended if its device goes.
#pragma once

#include <string>

#include "proxy/broker/folder.h"
#include "proxy/lease/ledger.h"

namespace devgate {

// Replaces each copy atomically, which also repairs a damaged one.
Result<> store_record(const SandboxFolder& folder, const SandboxRecord& record);

struct StoredRecord {
  SandboxRecord record;
  std::string damage;  // empty if the first copy is whole
};

// Fails if both copies are damaged.
Result<StoredRecord> load_record(const SandboxFolder& folder);

// Like `load_record`, but it falls back on the directory's name and the ledger. Those tell enough
// to list the sandbox and to end it.
StoredRecord recover_record(const SandboxFolder& folder, const Ledger& ledger);

}  // namespace devgate
