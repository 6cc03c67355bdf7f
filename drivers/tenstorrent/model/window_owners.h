// The driver's record of each window's owner. A freed window keeps its configuration.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "drivers/tenstorrent/model/host_memory.h"
#include "drivers/tenstorrent/model/windows.h"

namespace devgate::drivers::tenstorrent::model {

class WindowOwners {
 public:
  WindowOwners(const Spec& spec, Windows& windows)
      : spec_(spec), windows_(windows), slots_(windows.all().size()) {}

  SysResult<> allocate_tlb(FileId file, const Argument& argument);
  SysResult<> free_tlb(FileId file, const Argument& argument);
  SysResult<> configure_tlb(FileId file, const Argument& argument);
  SysResult<> export_tlb_dmabuf(FileId file, const Argument& argument);

  // EINVAL for an id that no chip has, EPERM for one that is not this file's.
  SysResult<const Window*> owned(FileId file, uint32_t id) const;

  void add_mapping(uint32_t id) { ++slots_.at(id).mappings; }
  void remove_mapping(uint32_t id) { --slots_.at(id).mappings; }
  void forget_mappings();

  bool is_export(int number) const { return exports_.contains(number); }
  bool has_exports() const { return !exports_.empty(); }
  void close_export(int number) { exports_.erase(number); }

  void release(FileId file);
  void reclaim(FileId survivor);

 private:
  struct Slot {
    std::optional<FileId> owner;
    uint64_t mappings = 0;
  };

  bool is_free(uint32_t id) const;

  const Spec& spec_;
  Windows& windows_;
  std::vector<Slot> slots_;          // by id
  std::map<int, uint32_t> exports_;  // the window that each dma-buf holds
};

}  // namespace devgate::drivers::tenstorrent::model
