#include "proxy/worker/adoption/piece_table.h"

namespace devgate::adoption {

bool Piece::is_shown_by(const os::Area& area) const {
  return area.shared && !area.system_v && area.file == backing->id &&
         area.addresses.overlaps(addresses) &&
         area.file_offset - area.addresses.start == file_offset - addresses.start;
}

Piece Piece::clipped_to(Extent bounds) const {
  Piece part = *this;
  part.addresses = addresses.clipped_to(bounds);
  part.original += part.addresses.start - addresses.start;
  part.file_offset += part.addresses.start - addresses.start;
  return part;
}

std::vector<Piece> PieceTable::overlapping(Extent range) const {
  auto entry = pieces_.upper_bound(range.start);
  if (entry != pieces_.begin()) --entry;
  std::vector<Piece> found;
  for (; entry != pieces_.end() && entry->first < range.end; ++entry) {
    if (entry->second.addresses.overlaps(range)) found.push_back(entry->second);
  }
  return found;
}

void PieceTable::add(const Piece& piece) {
  if (!pieces_.emplace(piece.addresses.start, piece).second) return;
  watch_->share(piece.slot);
  inheritable_ += piece.dont_fork ? 0 : 1;
}

void PieceTable::remove(const Piece& piece) {
  const auto entry = pieces_.extract(piece.addresses.start);
  if (!entry) return;
  inheritable_ -= entry.mapped().dont_fork ? 0 : 1;
  watch_->uncover(entry.mapped().slot);
}

void PieceTable::replace(const Piece& piece, std::span<const Piece> parts) {
  watch_->share(piece.slot);  // so that the range stays watched meanwhile
  remove(piece);
  for (const Piece& part : parts) add(part);
  watch_->uncover(piece.slot);
}

std::shared_ptr<const Backing> PieceTable::pin(const Piece& piece) {
  piece.backing->last_use = ++uses_;
  if (auto pinned = piece.pin->lock()) return pinned;
  // The weak pointer keeps the deleter alive, so the deleter itself must drop its references.
  const std::shared_ptr<const Backing> pinned(
      piece.backing.get(), [backing = piece.backing, token = watch_->in_use()](auto*) mutable {
        backing.reset();
        token.reset();
      });
  *piece.pin = pinned;
  return pinned;
}

}  // namespace devgate::adoption
