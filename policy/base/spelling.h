// Parses numbers, addresses and names in the forms that people write them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "policy/base/result.h"

namespace devgate {

// Accepts forms such as 4096, 0x1000, 4KiB and "4 KiB".
std::optional<uint64_t> parse_quantity(std::string_view text);

// Accepts upper or lower case, with or without the domain. Returns the kernel's spelling.
std::optional<std::string> parse_pci_address(std::string_view text);

// Returns the name that `given` most likely misspells, or nothing if no name is close.
std::string_view nearest_name(std::string_view given, std::span<const std::string_view> names);

// Returns the error's message, followed by its suggestion if it has one.
inline std::string full_message(const Error& error) {
  return error.suggestion.empty() ? error.message : error.message + "; " + error.suggestion;
}

}  // namespace devgate
