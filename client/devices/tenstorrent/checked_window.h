// A window whose every access is a request to the gate. It is reconfigured as each access requires.
#pragma once

#include <optional>

#include "client/core/connection.h"
#include "client/devices/tenstorrent/chip.h"

namespace devgate::library::tenstorrent {

// This class is not thread-safe. The driver frees the window when its file is closed.
class CheckedWindow {
 public:
  // Call this only once.
  Status allocate(std::shared_ptr<Handle> file, uint64_t size);

  // The caller must have passed the range to Chip::check.
  Status read(Place from, Bytes to);
  Status write(Place to, ConstBytes from);

 private:
  template <class Span, class Move>
  Status in_pieces(Place place, Span rest, Move move);
  Status aim(Place start);

  std::shared_ptr<Handle> file_;
  uint32_t id_ = 0;
  uint64_t mmap_offset_ = 0;
  uint64_t size_ = 0;
  std::optional<Place> start_;  // none while the target is not known
};

}  // namespace devgate::library::tenstorrent
