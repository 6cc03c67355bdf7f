// Drivers pin the caller's pages, and the caller is the worker, so DMA memory has to be shared.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "proxy/gate/request.h"
#include "proxy/os/address_map.h"
#include "proxy/os/mapping.h"
#include "proxy/seccomp/task_memory.h"
#include "proxy/seccomp/trapped_call.h"

namespace devgate {

class MemorySharing {
 public:
  explicit MemorySharing(TaskMemory& memory) : memory_(memory) {}

  // Maps the caller's `range` into the worker. Private memory is adopted first: moved into a
  // memfd that takes its place.
  Checked<DmaMemory> share(TrappedCall& call, Extent range, Access access);

 private:
  struct File {
    UniqueFd descriptor;
    std::optional<Mapping> whole;  // of adopted memory, so that mapping it again costs no mmap
  };
  using MemoryFile = std::shared_ptr<const File>;

  struct Piece {
    Extent addresses;
    MemoryFile file;
    uint64_t file_offset = 0;
    uint64_t page_size = kPageSize;
    bool adopted = false;
  };
  using Pieces = std::vector<Piece>;

  // Empty if the area has to be adopted.
  Checked<std::optional<Piece>> find_piece(TrappedCall& call, const Area& area, Access access);
  Checked<Pieces> adopt(TrappedCall& call, Extent range, Access access);
  Checked<> adopt_area(Seizure& seizure, const Area& area, Pieces& pieces);
  SysResult<MemoryFile> remember(UniqueFd adopted);
  static SysResult<DmaMemory> map_pieces(const Pieces& pieces, Extent range, Access access,
                                         Charge areas);

  TaskMemory& memory_;

  // Each piece is an area of the worker's, which must keep well below vm.max_map_count.
  Meter areas_{32768, rules::kMappings};

  // Adopted memory that a device uses. Holding no more lets the kernel free the rest when the
  // program unmaps it.
  std::mutex mutex_;
  std::map<FileId, std::weak_ptr<const File>> in_use_;
  size_t sweep_at_ = 0;
};

}  // namespace devgate
