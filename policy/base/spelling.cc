#include "policy/base/spelling.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <numeric>
#include <vector>

#include "policy/base/extent.h"

namespace devgate {
namespace {

// The Levenshtein distance, ignoring case.
size_t edit_distance(std::string_view one, std::string_view other) {
  std::vector<size_t> row(other.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : one) {
    size_t diagonal = row[0]++;
    for (size_t column = 1; const unsigned char against : other) {
      const size_t replaced = diagonal + (std::tolower(letter) == std::tolower(against) ? 0 : 1);
      diagonal = row[column];
      row[column] = std::min({replaced, row[column] + 1, row[column - 1] + 1});
      ++column;
    }
  }
  return row.back();
}

}  // namespace

std::optional<uint64_t> parse_quantity(std::string_view text) {
  const bool hex = text.starts_with("0x") || text.starts_with("0X");
  if (hex) text.remove_prefix(2);
  uint64_t count = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), count, hex ? 16 : 10);
  if (error != std::errc{}) return std::nullopt;
  std::string_view unit(rest, text.end());
  if (unit.empty()) return count;
  if (hex) return std::nullopt;
  if (unit.starts_with(' ')) unit.remove_prefix(1);
  uint64_t scale = 1;
  for (const std::string_view name : {"B", "KiB", "MiB", "GiB", "TiB"}) {
    if (unit == name) return checked_multiply(count, scale);
    scale *= 1024;
  }
  return std::nullopt;
}

std::optional<std::string> parse_pci_address(std::string_view text) {
  constexpr std::string_view kShape = "0000:00:00.0";
  std::string address(text.size() == kShape.size() - 5 ? "0000:" : "");
  for (const unsigned char letter : text) address += static_cast<char>(std::tolower(letter));
  const auto fits = [](char shape, unsigned char given) {
    return shape == '0' ? std::isxdigit(given) != 0 : shape == static_cast<char>(given);
  };
  if (!std::ranges::equal(kShape, address, fits)) return std::nullopt;
  return address;
}

std::string_view nearest_name(std::string_view given, std::span<const std::string_view> names) {
  constexpr size_t kLongestName = 100;
  constexpr size_t kMostEdits = 4;
  if (given.size() > kLongestName) return {};
  std::string_view nearest;
  size_t least = std::min(kMostEdits, (given.size() + 2) / 3) + 1;
  for (const std::string_view name : names) {
    const size_t distance = name.size() > kLongestName ? least : edit_distance(given, name);
    if (distance >= least) continue;
    least = distance;
    nearest = name;
  }
  return nearest;
}

}  // namespace devgate
