// The many ways in which people write a number, an address or a name.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "policy/result.h"

namespace devgate {

// 4096, 0x1000, 4KiB or "4 KiB".
std::optional<uint64_t> parse_quantity(std::string_view text);

// In either case, with or without its domain. Gives it as the kernel spells it.
std::optional<std::string> parse_pci_address(std::string_view text);

// The name of which `given` is most likely a misspelling. Empty if none is near.
std::string_view nearest_name(std::string_view given, std::span<const std::string_view> names);

// With its suggestion, if it has one.
inline std::string in_full(const Error& error) {
  return error.suggestion.empty() ? error.message : error.message + "; " + error.suggestion;
}

}  // namespace devgate
