#include "client/devices/tenstorrent/checked_window.h"

#include <algorithm>

#include "client/core/device.h"
#include "client/devices/tenstorrent/tlb.h"

namespace devgate::library::tenstorrent {
namespace {

template <class Call>
Status ask(const Handle& file, Call& call) {
  return run_ioctl(file, {Call::kRequest, true, 0, bytes_at(&call, sizeof call)}, nullptr);
}

}  // namespace

Status CheckedWindow::allocate(std::shared_ptr<Handle> file, uint64_t size) {
  AllocateTlb call{.size = size};
  RETURN_IF_FAILED(ask(*file, call));
  file_ = std::move(file);
  id_ = call.id;
  mmap_offset_ = call.mmap_offset_uc;
  size_ = size;
  return nullptr;
}

Status CheckedWindow::read(Place from, Bytes to) {
  return in_pieces(from, to, &Transport::read_bulk);
}

Status CheckedWindow::write(Place to, ConstBytes from) {
  return in_pieces(to, from, &Transport::write_bulk);
}

template <class Span, class Move>
Status CheckedWindow::in_pieces(Place place, Span rest, Move move) {
  while (!rest.empty()) {
    const uint64_t offset = place.address % size_;
    const Span piece = rest.first(std::min({rest.size(), size_ - offset, kMaxBytes}));
    RETURN_IF_FAILED(aim(window_start(place, size_)));
    size_t moved = 0;
    RETURN_IF_FAILED(
        (file_->transport().*move)(file_->number(), mmap_offset_ + offset, piece, moved));
    if (moved == 0) return bad_answer("no bytes moved through a window");
    place = place + moved;
    rest = rest.subspan(moved);
  }
  return nullptr;
}

Status CheckedWindow::aim(Place start) {
  if (start_ && same_tile(*start_, start) && start_->address == start.address) return nullptr;
  start_.reset();
  auto call = ConfigureTlb::unicast(id_, start);
  RETURN_IF_FAILED(ask(*file_, call));
  start_ = start;
  return nullptr;
}

}  // namespace devgate::library::tenstorrent
