// Paths, compared part by part and without a look at the disk.
#pragma once

#include <algorithm>
#include <filesystem>

namespace devgate {

inline bool is_within(const std::filesystem::path& path, const std::filesystem::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace devgate
