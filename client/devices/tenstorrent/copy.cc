#include "client/devices/tenstorrent/copy.h"

#include <algorithm>

#include "client/devices/tenstorrent/initiator.h"

namespace devgate::library::tenstorrent {
namespace {

using Direction = Initiator::Direction;

// A tile's registers start here, in each 4 GiB of its addresses.
constexpr uint64_t kRegisters = 0xFF00'0000;
constexpr uint64_t kL1Congruence = 16;

bool avoids_registers(Place start, uint64_t size) {
  const uint64_t low = static_cast<uint32_t>(start.address);
  return low < kRegisters && size <= kRegisters - low;
}

// Returns nothing if no NIU can make the copy. One request must name both ends on one NoC.
std::optional<Direction> choose_direction(const Chip& chip, const Copy& copy) {
  const auto& [to, from, size, max_request] = copy;
  if (to.noc != from.noc || !avoids_registers(to, size) || !avoids_registers(from, size)) return {};
  const uint64_t distance = to.address - from.address;
  if (chip.is_tensix(from) && distance % kL1Congruence == 0) return Direction::kWrite;
  if (chip.is_tensix(to) && distance % chip.flit_size == 0) return Direction::kRead;
  return {};
}

Status by_niu(Initiator initiator, const Copy& copy) {
  for (uint64_t done = 0; done < copy.size;) {
    const auto size = static_cast<uint32_t>(std::min<uint64_t>(copy.size - done, copy.max_request));
    RETURN_IF_FAILED(initiator.request(copy.to + done, copy.from + done, size));
    done += size;
  }
  return nullptr;
}

Status by_host(CheckedWindow& window, const Copy& copy) {
  std::vector<std::byte> bounce;
  for (uint64_t done = 0; done < copy.size; done += bounce.size()) {
    bounce.resize(std::min(copy.size - done, kMaxBytes));
    RETURN_IF_FAILED(window.read(copy.from + done, bounce));
    RETURN_IF_FAILED(window.write(copy.to + done, bounce));
  }
  return nullptr;
}

}  // namespace

Status run_copy(const Chip& chip, CheckedWindow& window, const Copy& copy) {
  const auto [low, high] = std::minmax(copy.to.address, copy.from.address);
  if (same_tile(copy.to, copy.from) && high - low < copy.size) {
    return bad_argument("The two spans overlap.");
  }
  const auto direction = choose_direction(chip, copy);
  if (!direction) return by_host(window, copy);
  const Place tile = direction == Direction::kWrite ? copy.from : copy.to;
  return by_niu({chip, window, tile, *direction}, copy);
}

}  // namespace devgate::library::tenstorrent
