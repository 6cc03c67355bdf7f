// A tenant's rules for its GPUs as numbers, and back.
#pragma once

#include "drivers/api/family.h"

namespace devgate::drivers::amd {

Result<std::vector<uint64_t>> encode_share(const policy::Policy& wide,
                                           const policy::Policy& narrow);
Result<RuleTexts> decode_share(const NextNumber& next);

}  // namespace devgate::drivers::amd
