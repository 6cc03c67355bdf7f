#include "drivers/tenstorrent/model/card.h"

namespace devgate::drivers::tenstorrent::model {
namespace {

constexpr uint64_t kWindowRegisters = 0x1FC0'0000;

// The PCIe tile's own NIUs, by NoC.
constexpr std::array<uint64_t, 2> kWormholeNius{0x1FD2'0000, 0x1FDA'0000};
constexpr std::array<uint64_t, 2> kBlackholeNius{0x1FD0'4000, 0x1FD1'4000};

// Blackhole's ARC shows here only through the PCIe tile that a p150 does not use.
constexpr Extent kWormholeArcRam{0x1FE8'0000, 0x1FF0'0000};
constexpr Extent kWormholeArcPeripherals{0x1FF0'0000, 0x2000'0000};

}  // namespace

Card::Card(const Spec& spec, ModelHost& host)
    : spec_(spec),
      bus_(host, journal_),
      noc_(spec, journal_, bus_),
      windows_(spec),
      dma_(spec, journal_, bus_,
           [this](uint64_t offset, Transfer transfer) { access_bar0(offset, transfer); }) {}

void Card::access_bar(uint32_t bar, uint64_t offset, Transfer transfer) {
  if (bar == 2) {
    access_bar2(offset, transfer);
  } else if (bar == 0) {
    access_bar0(offset, transfer);
  } else {
    // Wormhole's BAR4 is an alias of the top of BAR0.
    access_bar0(kBar0Size - (spec_.wormhole() ? spec_.bar4_size : 0) + offset, transfer);
  }
}

void Card::access_window(const Window& window, uint64_t offset, Transfer transfer) {
  ++(transfer.is_store() ? journal_.noc_writes : journal_.noc_reads);
  const TlbConfig tlb = windows_.tlb_config_of(window);
  if (tlb.linked && !journal_.hung) journal_.record_hang(Harm::kLinkedWindow);
  noc_.access(tlb.destination, tlb.address + offset, transfer);
}

void Card::reset() {
  ++journal_.resets;
  journal_.hung = 0;
  bus_.iatu_registers() = {};
  noc_.reset();
  windows_.reset();
  dma_.reset();
}

void Card::access_bar0(uint64_t offset, Transfer transfer) {
  transfer.in_pieces(offset, [&](uint64_t at, Transfer rest) {
    const Window* window = windows_.at(at);
    const Transfer piece =
        rest.part(0, (window ? window->offsets.end : page_floor(at) + kPageSize) - at);
    if (window == nullptr) {
      access_register_page(at, piece);
    } else {
      if (window->id == spec_.kernel_window) journal_.record(Harm::kKernelWindow);
      access_window(*window, at - window->offsets.start, piece);
    }
    return piece.size();
  });
}

void Card::access_register_page(uint64_t offset, Transfer transfer) {
  const uint64_t page = page_floor(offset);
  const auto& nius = spec_.wormhole() ? kWormholeNius : kBlackholeNius;
  const auto access_arc = [&](uint64_t address) {
    noc_.access_tile(noc_.plan().first(TileKind::kArc), 0, kArcCrossbar + address, transfer);
  };
  if (page == kJournalOffset) {
    std::array<std::byte, kPageSize> shown{};
    std::memcpy(shown.data(), &journal_, sizeof(journal_));
    transfer.apply_to(std::span(shown).subspan(offset - page));
  } else if (journal_.hung) {
    transfer.time_out();
  } else if (page == kWindowRegisters) {
    windows_.access_registers(offset - page, transfer, journal_);
  } else if (page == nius[0] || page == nius[1]) {
    noc_.access_niu(noc_.plan().first(TileKind::kPcie), page == nius[0] ? 0 : 1, offset - page,
                    transfer);
  } else if (spec_.wormhole() && kWormholeArcRam.contains(offset)) {
    access_arc(kArcRamAddress + offset - kWormholeArcRam.start);
  } else if (spec_.wormhole() && kWormholeArcPeripherals.contains(offset)) {
    access_arc(kArcPeripherals + offset - kWormholeArcPeripherals.start);
  } else {
    journal_.record(Harm::kUnmappedAddress);
    transfer.time_out();
  }
}

void Card::access_bar2(uint64_t offset, Transfer transfer) {
  const Extent iatu{spec_.iatu_offset,
                    spec_.iatu_offset + HostBus::kIatuRegions * HostBus::kIatuStride};
  transfer.in_pieces(offset, [&](uint64_t at, Transfer rest) {
    if (at < iatu.end) rest = rest.part(0, (at < iatu.start ? iatu.start : iatu.end) - at);
    if (journal_.hung) {
      rest.time_out();
    } else if (at < iatu.start) {
      dma_.access_registers(at, rest);
    } else if (at < iatu.end) {
      if (rest.is_store()) journal_.record(Harm::kIatuStore);
      bus_.iatu_registers().access(at - iatu.start, rest);
    } else {
      journal_.record(Harm::kControllerRegister);
      rest.time_out();
    }
    return rest.size();
  });
}

}  // namespace devgate::drivers::tenstorrent::model
