// The registers of a network interface unit. A tile has one for each NoC.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "drivers/tenstorrent/model/floorplan.h"
#include "drivers/tenstorrent/model/journal.h"

namespace devgate::drivers::tenstorrent::model {

// An initiator's registers, at the moment that it was started.
struct Request {
  size_t tile = 0;
  uint32_t noc = 0;
  uint32_t control = 0;
  uint32_t packet_tag = 0;
  uint64_t target_address = 0;
  uint32_t target_coordinates = 0;
  uint64_t return_address = 0;
  uint32_t return_coordinates = 0;
  uint64_t length_or_mask = 0;
  uint32_t data = 0;
};

class Niu {
 public:
  enum class Counter : uint8_t { kWritesAcknowledged = 1, kReadsAnswered = 2 };

  Niu(const Spec& spec, const Floorplan& plan, size_t tile, uint32_t noc)
      : spec_(&spec), plan_(&plan), tile_(tile), noc_(noc) {}

  uint32_t read(uint64_t offset) const;

  // Gives the request that this store starts, if it starts one.
  std::optional<Request> write(uint64_t offset, uint32_t value, Journal& journal);

  void count(Counter counter, uint64_t amount);
  bool stops_clock() const;

  // After a linked request, the destination that the next request must have.
  std::optional<Destination> linked_to;

 private:
  uint64_t without_alias(uint64_t offset) const;
  uint32_t initial(uint64_t offset) const;
  uint32_t translation_word(uint64_t offset) const;
  Request request_of(uint64_t initiator) const;

  const Spec* spec_;
  const Floorplan* plan_;
  size_t tile_;
  uint32_t noc_;
  std::map<uint64_t, uint32_t> changed_;  // by offset
};

}  // namespace devgate::drivers::tenstorrent::model
