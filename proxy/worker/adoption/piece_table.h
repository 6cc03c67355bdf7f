// The adopted memory of one process.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "policy/base/meter.h"
#include "proxy/os/mapping.h"
#include "proxy/worker/adoption/watch_page.h"

namespace devgate::adoption {

// A memfd that replaces private memory.
struct Backing {
  os::UniqueFd descriptor;
  os::FileId id;
  os::Mapping whole;  // so that mapping it for DMA again costs no mmap
  uint64_t page_size = kPageSize;
  Charge area;  // the charge for `whole`
  uint64_t last_use = 0;
};

// A range that the program mapped as private, and where a part of a Backing is mapped now.
struct Piece {
  Extent addresses;
  // Where the program's own mapping is kept, emptied. It retains its file, growth and advice.
  uint64_t original = 0;
  uint64_t page_size = kPageSize;  // of that mapping
  int protection = 0;
  bool dont_fork = false;
  bool wipe_on_fork = false;

  // Only pieces own `backing`. Only DMA mappings own the pointer that `pin` refers to.
  std::shared_ptr<Backing> backing;
  std::shared_ptr<std::weak_ptr<const Backing>> pin =
      std::make_shared<std::weak_ptr<const Backing>>();
  uint64_t file_offset = 0;
  size_t slot = 0;  // in the WatchPage

  bool is_idle() const { return pin->expired(); }
  bool is_huge() const { return page_size != kPageSize; }
  Extent original_addresses() const { return {original, original + addresses.length()}; }
  // Whether `area` shows this piece's memory, at this piece's addresses.
  bool is_shown_by(const os::Area& area) const;
  Piece clipped_to(Extent bounds) const;
};

class PieceTable {
 public:
  explicit PieceTable(std::shared_ptr<WatchPage> watch) : watch_(std::move(watch)) {}

  WatchPage& watch() const { return *watch_; }
  bool empty() const { return pieces_.empty(); }
  // A fork needs the worker only if the child would inherit a piece.
  bool has_inheritable() const { return inheritable_ > 0; }

  std::vector<Piece> overlapping(Extent range) const;

  // Each piece that is in the table holds one use of its slot.
  void add(const Piece& piece);
  void remove(const Piece& piece);
  void replace(const Piece& piece, std::span<const Piece> parts);

  // The piece stays adopted for as long as the result lives.
  std::shared_ptr<const Backing> pin(const Piece& piece);

 private:
  std::shared_ptr<WatchPage> watch_;
  std::map<uint64_t, Piece> pieces_;  // by their first address
  size_t inheritable_ = 0;
  uint64_t uses_ = 0;
};

}  // namespace devgate::adoption
