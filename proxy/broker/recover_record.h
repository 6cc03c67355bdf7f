#pragma once

#include "proxy/broker/stored_record.h"
#include "proxy/lease/ledger.h"

namespace devgate {

// Like `load_record`, but it falls back on the directory's name and the ledger. Those tell enough
// to list the sandbox and to end it.
StoredRecord recover_record(const SandboxFolder& folder, const Ledger& ledger);

}  // namespace devgate
