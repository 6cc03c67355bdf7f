// A tenant's rules for its GPUs as numbers, and back.
#pragma once

#include "drivers/family.h"

namespace devgate::amd {

Result<std::vector<uint64_t>> encode_share(const Policy& wide, const Policy& narrow);
Result<RuleTexts> decode_share(const NextNumber& next);

}  // namespace devgate::amd
