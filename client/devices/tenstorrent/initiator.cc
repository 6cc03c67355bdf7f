#include "client/devices/tenstorrent/initiator.h"

#include <chrono>

namespace devgate::library::tenstorrent {
namespace {

constexpr std::array<uint64_t, 2> kNiuOfNoc{0xFFB2'0000, 0xFFB3'0000};

// Offsets in an NIU.
constexpr uint32_t kTargAddr = 0x00;
constexpr uint32_t kRetAddr = 0x0C;
constexpr uint32_t kPacketTag = 0x18;
constexpr uint32_t kCtrl = 0x1C;
constexpr uint32_t kAtLenBe = 0x20;
constexpr uint32_t kBlackholeAtLenBeHigh = 0x24;
constexpr uint32_t kWormholeCmdCtrl = 0x28;
constexpr uint32_t kBlackholeCmdCtrl = 0x40;
constexpr uint32_t kWritesAcknowledged = 0x204;
constexpr uint32_t kReadsAnswered = 0x208;

// Bits of CTRL.
constexpr uint32_t kCtrlWrite = 1 << 1;
constexpr uint32_t kCtrlAcknowledged = 1 << 4;

// This is generous, since a packet takes microseconds.
constexpr std::chrono::seconds kTimeout{1};

}  // namespace

Status Initiator::request(Place to, Place from, uint32_t length) {
  const bool writes = direction_ == Direction::kWrite;
  const uint32_t cmd_ctrl = chip_.is_wormhole ? kWormholeCmdCtrl : kBlackholeCmdCtrl;
  const uint32_t counter = writes ? kWritesAcknowledged : kReadsAnswered;

  RETURN_IF_FAILED(await(cmd_ctrl, 0));
  // A write is acknowledged to the tile in TARG, and a read is counted at the tile in RET.
  RETURN_IF_FAILED(set_address(kTargAddr, from));
  RETURN_IF_FAILED(set_address(kRetAddr, to));
  RETURN_IF_FAILED(set(kPacketTag, 0));
  RETURN_IF_FAILED(set(kCtrl, writes ? kCtrlWrite | kCtrlAcknowledged : 0));
  RETURN_IF_FAILED(set(kAtLenBe, length));
  if (!chip_.is_wormhole) RETURN_IF_FAILED(set(kBlackholeAtLenBeHigh, 0));

  uint32_t count = 0;
  RETURN_IF_FAILED(load(counter, count));
  RETURN_IF_FAILED(store(cmd_ctrl, 1));
  return await(counter, count + 1);
}

Place Initiator::register_at(uint32_t offset) const {
  return {tile_.noc, tile_.x, tile_.y, kNiuOfNoc.at(tile_.noc) + offset};
}

Status Initiator::load(uint32_t offset, uint32_t& value) {
  return window_.read(register_at(offset), bytes_at(&value, sizeof value));
}

// Stores one word at a time, since a register accepts no wider store.
Status Initiator::store(uint32_t offset, uint32_t value) {
  return window_.write(register_at(offset), bytes_at(&value, sizeof value));
}

Status Initiator::set(uint32_t offset, uint32_t value) {
  const auto [entry, is_new] = stored_.try_emplace(offset, value);
  if (!is_new && std::exchange(entry->second, value) == value) return nullptr;
  return store(offset, value);
}

// Wormhole packs the coordinates into the second word, above four bits of address.
Status Initiator::set_address(uint32_t offset, Place place) {
  const uint32_t coordinates = place.y << 6 | place.x;
  const auto high = static_cast<uint32_t>(place.address >> 32);
  RETURN_IF_FAILED(set(offset, static_cast<uint32_t>(place.address)));
  if (chip_.is_wormhole) return set(offset + 4, coordinates << 4 | high);
  RETURN_IF_FAILED(set(offset + 4, high));
  return set(offset + 8, coordinates);
}

Status Initiator::await(uint32_t offset, uint32_t wanted) {
  const auto deadline = std::chrono::steady_clock::now() + kTimeout;
  for (std::chrono::microseconds pause{1};; pause *= 2) {
    // The clock is read before the load, so that a descheduled thread polls once more.
    const bool is_late = std::chrono::steady_clock::now() > deadline;
    uint32_t value = 0;
    RETURN_IF_FAILED(load(offset, value));
    if (value == wanted) return nullptr;
    if (is_late) {
      return failure(ETIMEDOUT, "client.timeout", "The tile's NIU did not finish a request.",
                     "x=" + std::to_string(tile_.x) + " y=" + std::to_string(tile_.y));
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace devgate::library::tenstorrent
