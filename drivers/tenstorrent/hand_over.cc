#include "drivers/tenstorrent/hand_over.h"

#include <fmt/core.h>

#include <system_error>

#include "drivers/api/bytes.h"
#include "drivers/tenstorrent/guard/probe.h"

namespace devgate::drivers::tenstorrent {
namespace {

using namespace guard;
using std::chrono::seconds;

// A reset can take the card off the bus, and another card may then get its node's number.
Result<DriverFile*> open_the_same(Card& card, const std::string& address) {
  DriverFile& file = *TRY(at_step(card.file(), "opening it"));
  const tenstorrent_get_device_info asked{{sizeof(asked.out)}};
  const auto [in, out] =
      TRY(at_step(call_driver(file, TENSTORRENT_IOCTL_GET_DEVICE_INFO, asked), "GET_DEVICE_INFO"));
  const std::string found =
      fmt::format("{:04x}:{:02x}:{:02x}.{}", out.pci_domain, bits_of(out.bus_dev_fn, 8, 8),
                  bits_of(out.bus_dev_fn, 3, 5), bits_of(out.bus_dev_fn, 0, 3));
  if (found != address) return fail("its node now leads to " + found);
  return &file;
}

Result<> reset(Card& card, const std::string& address, uint32_t kind, std::string_view name) {
  DriverFile& file = *TRY(open_the_same(card, address));
  const tenstorrent_reset_device asked{{sizeof(asked.out), kind}};
  const auto done = TRY(at_step(call_driver(file, TENSTORRENT_IOCTL_RESET_DEVICE, asked), name));
  card.close();
  if (done.out.result != 0) return fail(fmt::format("`{}` failed: the chip did not answer", name));
  return {};
}

using Tiles = std::map<Point, std::pair<TileKind, Point>>;

// Returns each working tile that has memory, with one of its coordinates. A DRAM bank counts once.
Tiles tiles_with_memory(const ChipSpec& chip, const Floorplan& floorplan) {
  constexpr uint32_t kNames = 32;
  Tiles tiles;
  for (uint32_t name = 0; name < kNames * kNames; ++name) {
    const Point coordinates{name % kNames, name / kNames};
    const auto [kind, position] = floorplan.tile_named(0, coordinates);
    if (kind == TileKind::kTensix || kind == TileKind::kEthernet || kind == TileKind::kDram) {
      tiles.emplace(first_tile_of_bank(chip, position), std::pair(kind, coordinates));
    }
  }
  return tiles;
}

// Fails with EPROTO until the firmware has booted and trained the DRAM. A write would be lost.
SysResult<Tiles> tiles_if_ready(Card& card) {
  constexpr uint32_t kDramStatus = 22;  // two bits for each bank
  constexpr uint32_t kTrained = 1;
  Tiles tiles = tiles_with_memory(card.chip(), TRY(read_floorplan(card)));
  const uint32_t status = TRY(read_telemetry(card))[kDramStatus];
  for (uint32_t bit = 0; const Point bank : dram_banks(card.chip())) {
    if (tiles.contains(bank) && bits_of(status, bit, 2) != kTrained) return fail(EPROTO);
    bit += 2;
  }
  return tiles;
}

Result<Tiles> await_firmware(Card& card, const RoutineTarget& target) {
  constexpr int kMostSeconds = 60;
  for (int waited = 0; waited < kMostSeconds; ++waited) {
    if (TRY(at_step(is_hung(card), "reading it"))) return fail("it still hangs after a reset");
    auto tiles = tiles_if_ready(card);
    if (tiles || tiles.error() != Errno{EPROTO})
      return at_step(std::move(tiles), "reading its telemetry");
    target.pause(seconds(1));
  }
  return fail(
      fmt::format("its firmware, which must be 18.4 or later, did not report its tiles and trained "
                  "DRAM in {} s",
                  kMostSeconds));
}

Result<> clear_tile(Card& card, TileKind kind, Point name) {
  const ChipSpec& chip = card.chip();
  const bool dram = kind == TileKind::kDram;
  const Extent memory = kind == TileKind::kEthernet
                            ? chip.free_ethernet_l1
                            : Extent{0, dram ? chip.dram_bank_size : chip.tensix_l1_size};
  const std::string step = fmt::format("clearing tile ({},{})", name.x, name.y);
  TRY(at_step(card.clear(name, memory, dram ? Caching::kWriteCombining : Caching::kUncached),
              step));
  // Reading back also waits for the writes to land.
  if (TRY(at_step(card.noc_word(name, memory.end - kWord), step)) != 0)
    return fail(step + " left data in it");
  return {};
}

}  // namespace

Result<> reset_and_clear(const ChipSpec& chip, const RoutineTarget& target) {
  const std::string& address = target.function.address;
  Card card(chip, target.backend, target.function.nodes.at(0));
  TRY(reset(card, address, TENSTORRENT_RESET_DEVICE_ASIC_RESET, "ASIC_RESET"));
  // POST_RESET can be requested only once, and fails if the chip is not back by then.
  target.pause(seconds(5));
  TRY(reset(card, address, TENSTORRENT_RESET_DEVICE_POST_RESET, "POST_RESET"));

  TRY(open_the_same(card, address));
  target.report("waiting for its firmware");
  for (const auto& [position, tile] : TRY(await_firmware(card, target))) {
    if (tile.first == TileKind::kDram)
      target.report(fmt::format("clearing DRAM at ({},{})", position.x, position.y));
    TRY(clear_tile(card, tile.first, tile.second));
  }
  return {};
}

}  // namespace devgate::drivers::tenstorrent
