#include "policy/base/text.h"

#include <fmt/core.h>

#include <algorithm>

#include "policy/base/extent.h"

namespace devgate {

std::string describe(Extent offsets) {
  return fmt::format("offset={:#x} length={:#x}", offsets.start, offsets.length());
}

std::string format_table(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows.at(0).size(), 1);
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      widths.at(i) = std::max(widths.at(i), printable(row[i]).size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = row[i].empty() ? "-" : printable(row[i]);
      text += i + 1 == row.size() ? cell : fmt::format("{:{}}  ", cell, widths[i]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string format_bytes(uint64_t bytes) {
  constexpr uint64_t kStep = 1024;
  if (bytes < kStep) return fmt::format("{} B", bytes);
  auto amount = static_cast<double>(bytes) / kStep;
  std::string_view prefixes = "KMGTPE";
  for (; amount >= kStep; prefixes.remove_prefix(1)) amount /= kStep;
  return fmt::format("{:.4g} {}iB", amount, prefixes.front());
}

}  // namespace devgate
