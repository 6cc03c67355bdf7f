// Puts the originals of pinned pieces back for the length of one call. The kernel then sees the
// program's own mappings, merged with their neighbours, and does just what it would do natively.
#pragma once

#include <vector>

#include "proxy/worker/adoption/remote_process.h"

namespace devgate::adoption {

// No other thread may touch the pieces while this lives.
class Swap {
 public:
  explicit Swap(RemoteProcess& process) : process_(process) {}
  Swap(const Swap&) = delete;
  Swap& operator=(const Swap&) = delete;
  ~Swap();

  SysResult<> swap_in(const Piece& piece, bool with_bytes);

  // Records that the call moved `kept` to `to`, and unmapped the rest of what was swapped in.
  void moved(Extent kept, uint64_t to);
  // Copies what the call wrote in `range` to the adopted memory.
  void written(Extent range);

 private:
  struct Swapped {
    Piece piece;
    uint64_t waiting_at = 0;  // where the memfd's mapping is kept meanwhile
    uint64_t next_original = 0;
    Settings settings;
    std::optional<uint64_t> destination;
  };

  void swap_out(const Swapped& swapped);

  RemoteProcess& process_;
  std::vector<Swapped> swapped_;
};

}  // namespace devgate::adoption
