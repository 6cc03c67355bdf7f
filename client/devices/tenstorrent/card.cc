#include "client/devices/tenstorrent/card.h"

#include <algorithm>

#include "client/core/boundary.h"
#include "client/devices/tenstorrent/copy.h"

using namespace devgate::library;
using namespace devgate::library::tenstorrent;

namespace {

Status identify(const Connection& connection, Card& card) {
  for (const devgate_info& info : connection.devices) {
    if (std::ranges::count(info.nodes, card.node) == 0) continue;
    card.info = &info;
    card.chip = Chip::with_pci_id(info.pci_id);
  }
  if (card.chip) return nullptr;
  return bad_argument("The node is not that of a granted Wormhole or Blackhole.", ENODEV);
}

template <class Span, class Move>
Status transfer(Card& card, Place place, Span host, Move move) {
  RETURN_IF_FAILED(card.chip->check(place, host.size()));
  const std::scoped_lock lock(card.mutex);
  return (card.window.*move)(place, host);
}

}  // namespace

devgate_status* devgate_tt_card_open(devgate_platform* platform, const char* node,
                                     devgate_tt_card** card) {
  return create(platform, card, [&](devgate_tt_card& made) -> Status {
    if (!node) return bad_argument("The node is null.");
    made.state = std::make_shared<Card>();
    Card& state = *made.state;
    state.node = node;
    RETURN_IF_FAILED(identify(*made.connection, state));

    auto file = std::make_shared<Handle>(made.connection);
    int32_t number = 0;
    RETURN_IF_FAILED(file->transport().open(node, true, number));
    RETURN_IF_FAILED(file->own(number));
    return state.window.allocate(std::move(file), state.chip->window_sizes.front());
  });
}

void devgate_tt_card_destroy(devgate_tt_card* card) { destroy(card); }

uint32_t devgate_tt_card_packet_size(const devgate_tt_card* card) {
  return card->state->chip->packet_size;
}

devgate_status* devgate_tt_card_read(devgate_tt_card* card, devgate_tt_place from, void* to,
                                     size_t size) {
  const auto work = [&]() -> Status {
    if (!to && size > 0) return bad_argument("A buffer is null.");
    return transfer(*card->state, from, bytes_at(to, size), &CheckedWindow::read);
  };
  return enter(work, card);
}

devgate_status* devgate_tt_card_write(devgate_tt_card* card, devgate_tt_place to, const void* from,
                                      size_t size) {
  const auto work = [&]() -> Status {
    if (!from && size > 0) return bad_argument("A buffer is null.");
    return transfer(*card->state, to, bytes_at(from, size), &CheckedWindow::write);
  };
  return enter(work, card);
}

devgate_status* devgate_tt_card_copy(devgate_tt_card* card, devgate_tt_place to,
                                     devgate_tt_place from, uint64_t size, uint32_t max_request) {
  const auto work = [&]() -> Status {
    const Chip& chip = *card->state->chip;
    RETURN_IF_FAILED(chip.check(to, size));
    RETURN_IF_FAILED(chip.check(from, size));
    if (max_request == 0 || max_request > chip.packet_size) max_request = chip.packet_size;
    const std::scoped_lock lock(card->state->mutex);
    return run_copy(chip, card->state->window, {to, from, size, max_request});
  };
  return enter(work, card);
}
