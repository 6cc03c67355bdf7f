// Checks a file's limits before it is parsed, since the parser does not bound its own cost.
#pragma once

#include <string>

#include "policy/base/document.h"

namespace devgate {

inline constexpr int kMaxNesting = 16;
inline constexpr size_t kMaxValues = size_t{1} << 20;

// Refuses a file that exceeds kMaxNesting or kMaxValues. Returns the text with each 0X changed to
// 0x, as TOML requires.
Result<std::string> scan_toml(const Source& source);

}  // namespace devgate
