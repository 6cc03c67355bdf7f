#pragma once

#include <cstdint>

namespace devgate::drivers::amd::model {

// The driver reuses an id as soon as it is free. `taken` is an ordered map.
template <class Map>
uint32_t lowest_free(const Map& taken, uint32_t from = 0) {
  for (auto at = taken.lower_bound(from); at != taken.end() && at->first == from; ++at) ++from;
  return from;
}

}  // namespace devgate::drivers::amd::model
