#include "drivers/tenstorrent/model/noc.h"

#include <bit>
#include <cerrno>

#include "drivers/tenstorrent/model/ethernet.h"
#include "drivers/tenstorrent/model/request.h"

namespace devgate::drivers::tenstorrent::model {
namespace {

constexpr uint64_t kSoftReset = 0xFFB1'21B0;
constexpr uint32_t kAllCores = 0x4'7800;
constexpr uint32_t kFirstCore = 0x800;

// A request can start another. A chain this long is taken to be endless.
constexpr uint32_t kLongestChain = 256;

}  // namespace

Noc::Noc(const Spec& spec, Journal& journal, HostBus& bus)
    : spec_(spec),
      journal_(journal),
      bus_(bus),
      plan_(spec),
      arc_(spec, journal),
      l1_(plan_.sites().size()),
      dram_(spec.dram_banks) {
  reset();
}

void Noc::reset() {
  arc_.boot();
  tensix_powered_ = true;
  tiles_.clear();
  for (const Site& site : plan_.sites()) {
    const size_t tile = tiles_.size();
    tiles_.push_back({.nius = {Niu(spec_, plan_, tile, 0), Niu(spec_, plan_, tile, 1)}});
    if (site.kind == TileKind::kTensix) tiles_[tile].registers.set_word(kSoftReset, kAllCores);
    if (site.kind == TileKind::kEthernet) {
      tiles_[tile].registers.set_word(kSoftReset, kAllCores & ~kFirstCore);
      ethernet::boot(spec_, l1_[tile]);
    }
  }
}

void Noc::set_power(uint16_t flags) {
  arc_.set_busy((flags & TT_POWER_FLAG_MAX_AI_CLK) != 0);
  tensix_powered_ = spec_.wormhole() || (flags & TT_POWER_FLAG_TENSIX_ENABLE) != 0;
}

void Noc::access(const Destination& destination, uint64_t address, Transfer transfer) {
  if (destination.multicast && !transfer.is_store()) journal_.record_hang(Harm::kMulticastRead);
  for (const size_t tile : route(destination)) {
    access_tile(tile, destination.noc, address, transfer);
  }
  if (journal_.hung) transfer.time_out();
}

void Noc::access_tile(size_t tile, uint32_t noc, uint64_t address, Transfer transfer) {
  transfer.in_pieces(address, [&](uint64_t at, Transfer rest) {
    const Place place = locate(spec_, plan_.sites().at(tile).kind, at);
    const Transfer piece = rest.part(0, place.length);
    // An NIU answers even when its tile cannot.
    if (!journal_.hung && (place.is_niu() || is_clocked(tile)))
      access_place(tile, noc, place, piece);
    if (journal_.hung) piece.time_out();
    return piece.size();
  });
}

void Noc::access_niu(size_t tile, uint32_t noc, uint64_t offset, Transfer transfer) {
  Niu& unit = niu(tile, noc);
  transfer.apply_to_registers(
      offset, [&](uint64_t at) { return unit.read(at); },
      [&](uint64_t at, uint32_t value) {
        if (journal_.hung) return;
        if (const auto request = unit.write(at, value, journal_)) start(*request);
      });
}

std::vector<size_t> Noc::route(const Destination& destination) {
  if (journal_.hung) return {};
  if (destination.multicast) return plan_.multicast(destination);
  if (const auto tile = plan_.unicast(destination)) return {*tile};
  journal_.record_hang(Harm::kMissingTile);
  return {};
}

SysResult<std::vector<Pages>> Noc::share_dram(ModelHost& host, const Destination& destination,
                                              uint64_t address, uint64_t length) {
  const auto tile = plan_.unicast(destination);
  if (!tile || destination.multicast) return fail(ENODEV);
  const Site& site = plan_.sites().at(*tile);
  const Place place = locate(spec_, site.kind, address);
  if (place.use != Use::kDram) return fail(ENODEV);
  const Extent range{place.offset, place.offset + std::min(length, place.length)};
  auto pages = TRY(dram_.at(site.bank).share(host, range));
  for (Pages& part : pages) {
    part.offsets = {part.offsets.start - range.start, part.offsets.end - range.start};
  }
  return pages;
}

void Noc::access_place(size_t tile, uint32_t noc, const Place& place, Transfer transfer) {
  const Site& site = plan_.sites().at(tile);
  const auto fail_with = [&](Harm harm) {
    journal_.record(harm);
    transfer.time_out();
  };
  switch (place.use) {
    case Use::kL1:
      access_l1(tile, place.offset, transfer);
      break;
    case Use::kDram:
      dram_.at(site.bank).access(place.offset, transfer);
      break;
    case Use::kRegisters:
      access_registers(tile, place.offset, transfer);
      break;
    case Use::kNiu0:
    case Use::kNiu1:
      access_niu(tile, place.use == Use::kNiu0 ? 0 : 1, place.offset, transfer);
      break;
    case Use::kNiuOfRequest:
      access_niu(tile, noc, place.offset, transfer);
      break;
    case Use::kArcRam:
      arc_.access_ram(place.offset, transfer);
      break;
    case Use::kArcRegisters:
      arc_.access_registers(place.offset, transfer);
      break;
    case Use::kHost:
      bus_.access(place.offset, transfer);
      break;
    case Use::kHostThroughIatu:
      bus_.access_through_iatu(place.offset, transfer);
      break;
    case Use::kOverlay:
      fail_with(Harm::kOverlay);
      break;
    case Use::kController:
      fail_with(Harm::kControllerRegister);
      break;
    case Use::kArcPeripheral:
      fail_with(Harm::kArcPeripheral);
      break;
    case Use::kHostHangingRegister:
      journal_.record_hang(Harm::kHostHangingRegister);
      break;
    case Use::kCorePrivateRam:
      journal_.record_hang(Harm::kCorePrivateRam);
      break;
    case Use::kUnmapped:
      if (site.kind == TileKind::kRouter) {
        journal_.record_hang(Harm::kMissingTile);
      } else {
        fail_with(Harm::kUnmappedAddress);
      }
      break;
  }
}

void Noc::access_l1(size_t tile, uint64_t offset, Transfer transfer) {
  const TileKind kind = plan_.sites().at(tile).kind;
  const Extent offsets{offset, offset + transfer.size()};
  const bool is_ethernet = kind == TileKind::kEthernet;
  if (!transfer.is_store()) {
    if (is_ethernet) ethernet::before_load(spec_, l1_[tile], offsets);
  } else if (kind == TileKind::kDram || (is_ethernet && ethernet::is_firmware(spec_, offsets))) {
    journal_.record(Harm::kFirmwareMemory);
  }
  l1_[tile].access(offset, transfer);
}

// Every register except the soft reset is plain storage.
void Noc::access_registers(size_t tile, uint64_t address, Transfer transfer) {
  SparseMemory& registers = tiles_.at(tile).registers;
  const uint32_t held = registers.word(kSoftReset) & kAllCores;
  registers.access(address, transfer);
  const uint32_t released = held & ~registers.word(kSoftReset);
  journal_.core_releases += static_cast<uint64_t>(std::popcount(released));
  if (released != 0 && l1_[tile].word(0) == kHangingProgram) journal_.hung = 1;
}

// Hangs the chip if the tile's clock is stopped.
bool Noc::is_clocked(size_t tile) {
  const Site& site = plan_.sites().at(tile);
  if (site.fused) {
    journal_.record_hang(Harm::kFusedTile);
  } else if (niu(tile, 0).stops_clock() || niu(tile, 1).stops_clock() ||
             (site.kind == TileKind::kTensix && !tensix_powered_)) {
    journal_.record_hang(Harm::kStoppedTile);
  }
  return journal_.hung == 0;
}

void Noc::start(const Request& request) {
  ++journal_.niu_requests;
  const bool from_host = chain_length_++ == 0;
  if (chain_length_ > kLongestChain) {
    journal_.record_hang(Harm::kUnsafeRequest);
  } else if (is_clocked(request.tile)) {
    execute_request(request, spec_, *this, journal_);
  }
  if (from_host) chain_length_ = 0;
}

}  // namespace devgate::drivers::tenstorrent::model
