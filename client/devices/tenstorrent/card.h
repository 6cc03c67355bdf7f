// An open card.
#pragma once

#include "client/devices/tenstorrent/checked_window.h"

namespace devgate::library::tenstorrent {

struct Card {
  const Chip* chip = nullptr;
  const devgate_info* info = nullptr;  // owned by the connection
  std::string node;
  std::mutex mutex;  // protects `window`
  CheckedWindow window;
};

}  // namespace devgate::library::tenstorrent

// NOLINTNEXTLINE(readability-identifier-naming)
struct devgate_tt_card : devgate::library::Object<devgate::library::tenstorrent::Card> {};
