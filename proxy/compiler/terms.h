// The parts of a tenant's policy that a lease depends on: quotas, lease terms, and the choice and
// share of a device. They cross to the broker as numbers, from which it writes a policy of its
// own.
#pragma once

#include "policy/catalog.h"
#include "proxy/compiler/message.h"

namespace devgate::compiler {

// For each profile in which `narrow` changes any.
Result<> write_terms(const Catalog& wide, const Catalog& narrow, Writer& out);

// A policy to put on top of `wide`, with no text that `in` chose. Its text is empty if nothing
// changes. The caller must still check that it narrows.
Result<Source> read_terms(const Catalog& wide, Reader& in);

}  // namespace devgate::compiler
