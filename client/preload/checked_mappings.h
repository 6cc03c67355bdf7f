// This process's mappings that have checked parts.
#pragma once

#include <cstdint>
#include <optional>

namespace devgate::preload {

struct CheckedMapping {
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t offset = 0;  // of `start`, in the device's file
  uint64_t inode = 0;
};

// Locks the table of mappings and blocks signals. Every change to the table requires one.
class TableChange {
 public:
  TableChange();
  TableChange(const TableChange&) = delete;
  TableChange& operator=(const TableChange&) = delete;
  ~TableChange();
};

// Keeps a copy of `descriptor`, since a mapping keeps its file open. False if there is no room.
bool remember_mapping(const TableChange& change, const CheckedMapping& mapping, int descriptor);
void forget_mappings(const TableChange& change, uint64_t start, uint64_t end);
// Records a range that mremap has moved. The caller must still forget the old range.
void copy_mapping(const TableChange& change, uint64_t from, uint64_t to, uint64_t length);

// Returns the mapping that holds `address`, or else the first one above it. It is signal-safe.
std::optional<CheckedMapping> mapping_at_or_after(uint64_t address);

}  // namespace devgate::preload
