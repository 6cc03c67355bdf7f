#include "drivers/tenstorrent/model/request.h"

#include <vector>

namespace devgate::drivers::tenstorrent::model {
namespace {

// The low two bits of NOC_CTRL.
constexpr uint32_t kTypeRead = 0;
constexpr uint32_t kTypeAtomic = 1;
constexpr uint32_t kTypeWrite = 2;
constexpr uint32_t kTypeReserved = 3;

// The other bits of NOC_CTRL.
constexpr uint32_t kByteMask = 2;
constexpr uint32_t kInline = 3;
constexpr uint32_t kAcknowledged = 4;
constexpr uint32_t kMulticast = 5;
constexpr uint32_t kLinked = 6;
constexpr uint32_t kIncludeSource = 17;
constexpr uint32_t kAccumulate = 31;

// Bits of NOC_PACKET_TAG.
constexpr uint32_t kToOverlay = 6;
constexpr uint32_t kHeaderStore = 9;

// Hardware splits a long request, and counts the packets in flight in eight bits.
constexpr uint64_t kMostPackets = 255;
constexpr uint64_t kLine = 16;

struct Endpoint {
  size_t tile = 0;
  uint64_t address = 0;
};

class Execution {
 public:
  Execution(const Request& request, const Spec& spec, Noc& noc, Journal& journal)
      : request_(request), spec_(spec), noc_(noc), journal_(journal) {}

  void run() {
    if (type() == kTypeReserved || (has(kAccumulate) && !spec_.wormhole())) {
      journal_.record(Harm::kUnsafeRequest);
      return;
    }
    const bool to_return_address = type() == kTypeWrite && !has(kInline);
    const Destination destination = Destination::unpack(
        to_return_address ? request_.return_coordinates : request_.target_coordinates, request_.noc,
        has(kMulticast));
    follow_link(destination);
    if (type() == kTypeRead) {
      read(destination);
      return;
    }
    if (bit(request_.packet_tag, kToOverlay)) journal_.record(Harm::kOverlay);
    const uint64_t address = to_return_address ? request_.return_address : request_.target_address;
    for (const size_t tile : noc_.route(destination)) {
      if (journal_.hung) return;
      if (destination.multicast && tile == request_.tile && !has(kIncludeSource)) continue;
      deliver({tile, address});
    }
  }

 private:
  uint32_t type() const { return request_.control & 3; }
  bool has(uint32_t flag) const { return bit(request_.control, flag); }

  Place place_of(Endpoint end) const {
    return locate(spec_, noc_.plan().sites().at(end.tile).kind, end.address);
  }

  std::vector<size_t> route_to(uint32_t coordinates) {
    return noc_.route(Destination::unpack(coordinates, request_.noc, false));
  }

  void access(Endpoint end, Transfer transfer) {
    noc_.access_tile(end.tile, request_.noc, end.address, transfer);
  }

  void follow_link(const Destination& destination) {
    auto& linked_to = noc_.niu(request_.tile, request_.noc).linked_to;
    if (linked_to && *linked_to != destination) journal_.record_hang(Harm::kUnsafeRequest);
    linked_to = has(kLinked) ? std::optional(destination) : std::nullopt;
  }

  void read(const Destination& source) {
    if (source.multicast) journal_.record_hang(Harm::kMulticastRead);
    for (const size_t from : noc_.route(source)) {
      for (const size_t to : route_to(request_.return_coordinates)) {
        const uint64_t packets =
            copy({from, request_.target_address}, {to, request_.return_address});
        noc_.niu(to, request_.noc).count(Niu::Counter::kReadsAnswered, packets);
      }
    }
  }

  void deliver(Endpoint to) {
    if (type() == kTypeAtomic) {
      touch_atomically(to);
    } else if (has(kInline)) {
      write_inline(to);
      if (has(kAcknowledged)) acknowledge(request_.tile, 1);
    } else {
      write_from_memory(to);
    }
  }

  void acknowledge(size_t tile, uint64_t packets) {
    noc_.niu(tile, request_.noc).count(Niu::Counter::kWritesAcknowledged, packets);
  }

  // The operation itself is not modelled.
  void touch_atomically(Endpoint to) {
    if (place_of(to).use != Use::kL1) {
      journal_.record(Harm::kRequestOutsideMemory);
      return;
    }
    uint32_t word = 0;
    access({to.tile, to.address & ~uint64_t{3}}, Transfer::load(word));
  }

  void write_inline(Endpoint to) {
    const Place place = place_of(to);
    if (!place.is_memory()) {
      if (is_valid_access(to, 4)) access(to, Transfer::store(request_.data));
      return;
    }
    if (place.use != Use::kL1 || !spec_.wormhole()) journal_.record(Harm::kUnsafeRequest);
    const std::array words{request_.data, request_.data, request_.data, request_.data};
    const uint64_t mask = request_.length_or_mask;
    store_masked(to, std::as_bytes(std::span(words)), mask | mask >> kLine);
  }

  // The source is in the initiator's own tile. The target's coordinates get the acknowledgement.
  void write_from_memory(Endpoint to) {
    const Endpoint from{request_.tile, request_.target_address};
    const uint64_t packets = has(kByteMask) ? copy_masked(from, to) : copy(from, to);
    if (packets == 0) return;
    if (has(kAcknowledged)) {
      for (const size_t tile : route_to(request_.target_coordinates)) acknowledge(tile, packets);
    } else if (bit(request_.packet_tag, kHeaderStore)) {
      move(from, {to.tile, request_.data * kLine}, kLine);
    }
  }

  // This function and the next return the number of packets sent.
  uint64_t copy_masked(Endpoint from, Endpoint to) {
    if (!place_of(to).is_memory()) return move(from, to, 4) ? 1 : 0;
    from.address -= from.address % kLine;
    if (!is_valid_access(from, kLine)) return 0;
    std::vector<std::byte> flit(std::min(spec_.flit_size, place_of(from).length));
    access(from, Transfer::load(flit));
    store_masked(to, flit, request_.length_or_mask);
    return 1;
  }

  uint64_t copy(Endpoint from, Endpoint to) {
    const uint64_t length = request_.length_or_mask;
    if (length == 0) {
      journal_.record(Harm::kZeroLengthRequest);
      if (type() == kTypeRead) journal_.hung = 1;
      return 0;
    }
    if (length > spec_.packet_size) journal_.record(Harm::kOverlongRequest);
    if (length > kMostPackets * spec_.packet_size) {
      journal_.hung = 1;
      return 0;
    }
    return move(from, to, length) ? (length + spec_.packet_size - 1) / spec_.packet_size : 0;
  }

  bool move(Endpoint from, Endpoint to, uint64_t length) {
    if (!is_valid_access(from, length) || !is_valid_access(to, length)) return false;
    const bool narrow_store = !place_of(to).is_memory() && length != 4;
    if (narrow_store || (from.address - to.address) % congruence(from, to) != 0) {
      journal_.record(Harm::kMisalignedRequest);
      return false;
    }
    std::vector<std::byte> data(length);
    access(from, Transfer::load(data));
    access(to, Transfer::store(data));
    return true;
  }

  void store_masked(Endpoint to, std::span<const std::byte> data, uint64_t mask) {
    const uint64_t line = to.address - to.address % kLine;
    for (uint32_t i = 0; i < data.size(); ++i) {
      if (!bit(mask, i)) continue;
      if (!is_valid_access({to.tile, line + i}, 1)) return;
      access({to.tile, line + i}, Transfer::store(data.subspan(i, 1)));
    }
  }

  // Whether the bytes lie in one memory, or in one register. Records harm if not.
  bool is_valid_access(Endpoint end, uint64_t length) {
    const Place place = place_of(end);
    if (place.use == Use::kUnmapped || (place.is_memory() && length > place.length)) {
      journal_.record(Harm::kRequestOutsideMemory);
      return false;
    }
    if (!place.is_memory() && end.address % 4 + length > 4) {
      journal_.record(Harm::kMisalignedRequest);
      return false;
    }
    return true;
  }

  // Returns the modulus under which the two addresses must be equal.
  uint64_t congruence(Endpoint from, Endpoint to) const {
    const Place source = place_of(from);
    if (!source.is_memory()) return 4;
    return source.use == Use::kL1 || !place_of(to).is_memory() ? kLine : spec_.flit_size;
  }

  const Request& request_;
  const Spec& spec_;
  Noc& noc_;
  Journal& journal_;
};

}  // namespace

void execute_request(const Request& request, const Spec& spec, Noc& noc, Journal& journal) {
  Execution(request, spec, noc, journal).run();
}

}  // namespace devgate::drivers::tenstorrent::model
