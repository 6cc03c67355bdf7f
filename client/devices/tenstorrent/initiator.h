// The first request initiator of a Tensix tile's NIU, driven from the host.
#pragma once

#include <map>

#include "client/devices/tenstorrent/checked_window.h"

namespace devgate::library::tenstorrent {

// Use an Initiator for one copy only, since it assumes that the registers keep what it stored.
class Initiator {
 public:
  // A write takes bytes from the initiator's own L1, and a read brings them there.
  enum class Direction : uint8_t { kRead, kWrite };

  Initiator(const Chip& chip, CheckedWindow& window, Place tile, Direction direction)
      : chip_(chip), window_(window), tile_(tile), direction_(direction) {}

  // Makes one request, and waits until its bytes have arrived.
  Status request(Place to, Place from, uint32_t length);

 private:
  Place register_at(uint32_t offset) const;
  Status load(uint32_t offset, uint32_t& value);
  Status store(uint32_t offset, uint32_t value);
  Status set(uint32_t offset, uint32_t value);
  Status set_address(uint32_t offset, Place place);
  Status await(uint32_t offset, uint32_t wanted);

  const Chip& chip_;
  CheckedWindow& window_;
  Place tile_;
  Direction direction_;
  std::map<uint32_t, uint32_t> stored_;  // by offset
};

}  // namespace devgate::library::tenstorrent
