// One quick pass over a file before it is parsed, which the parser would do at any cost.
#pragma once

#include <string>

#include "policy/document.h"

namespace devgate {

inline constexpr int kMaxNesting = 16;
inline constexpr size_t kMaxValues = size_t{1} << 20;

// Refuses a file that is past those limits. Gives its text with each 0X as 0x, which TOML demands.
Result<std::string> scan_toml(const Source& source);

}  // namespace devgate
