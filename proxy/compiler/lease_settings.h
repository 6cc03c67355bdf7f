// The parts of a tenant's policy that a lease depends on: quotas, lease settings, and the choice
// and share of a device. They cross to the broker as numbers, from which it writes a policy of its
// own.
#pragma once

#include "policy/rules/catalog.h"
#include "proxy/compiler/message.h"

namespace devgate::compiler {

// Writes the settings of each profile in which `narrow` differs from `wide`.
Result<> encode_lease_settings(const policy::Catalog& wide, const policy::Catalog& narrow,
                               Writer& out);

// Gives a policy to put on top of `wide`, none of whose text was chosen by `in`. The text is empty
// if nothing changes. The caller must still check that the policy narrows.
Result<Source> decode_lease_settings(const policy::Catalog& wide, Reader& in);

}  // namespace devgate::compiler
