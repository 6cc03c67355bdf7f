// Reads what /proc says of the calling process.
#pragma once

#include <cstdint>
#include <fstream>
#include <vector>

#include "tests/programs/workloads/workload.h"

namespace workload {

inline std::vector<std::string> LinesOf(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot open " + path);
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

// What follows "KEY:" in a file such as /proc/self/status.
inline std::string Field(const std::string& path, const std::string& key) {
  for (const std::string& line : LinesOf(path)) {
    if (line.starts_with(key + ":")) {
      return line.substr(line.find_first_not_of(" \t", key.size() + 1));
    }
  }
  throw std::runtime_error(path + " has no " + key);
}

// 'S' is a sleep that a signal can end, and 'D' is one that it cannot.
inline char StateOf(pid_t thread) {
  return Field("/proc/self/task/" + std::to_string(thread) + "/status", "State").front();
}

inline size_t CountMappings() { return LinesOf("/proc/self/maps").size(); }

// The written memory that this process shares with no other.
inline size_t OwnBytes() {
  return std::stoul(Field("/proc/self/smaps_rollup", "Private_Dirty")) << 10;
}

// The value of `key` in /proc/self/smaps, for each mapping that overlaps `memory`.
inline std::vector<std::string> MappingFields(std::span<const char> memory,
                                              const std::string& key) {
  const auto first = reinterpret_cast<uintptr_t>(memory.data());
  std::vector<std::string> values;
  bool overlaps = false;
  for (const std::string& line : LinesOf("/proc/self/smaps")) {
    if (line.find(':') > line.find(' ')) {  // Only a mapping's first line has no key.
      const uintptr_t start = std::stoul(line, nullptr, 16);
      const uintptr_t end = std::stoul(line.substr(line.find('-') + 1), nullptr, 16);
      overlaps = start < first + memory.size() && first < end;
    } else if (overlaps && line.starts_with(key + ":")) {
      values.push_back(line.substr(key.size() + 1));
    }
  }
  Expect(!values.empty(), "nothing is mapped there");
  return values;
}

}  // namespace workload
