// Paths, compared part by part and without a look at the disk.
#pragma once

#include <algorithm>
#include <filesystem>

namespace devgate::os {

inline bool is_within(const std::filesystem::path& path, const std::filesystem::path& dir) {
  return std::ranges::mismatch(dir, path).in1 == dir.end();
}

}  // namespace devgate::os
