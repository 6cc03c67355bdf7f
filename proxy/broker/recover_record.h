#pragma once

#include "proxy/broker/lease/ledger.h"
#include "proxy/ipc/stored_record.h"

namespace devgate::broker {

// Like `load_record`, but it falls back on the directory's name and the ledger. Those tell enough
// to list the sandbox and to end it.
ipc::StoredRecord recover_record(const ipc::SandboxDir& dir, const lease::Ledger& ledger);

}  // namespace devgate::broker
