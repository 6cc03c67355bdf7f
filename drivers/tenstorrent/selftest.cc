// Wormhole and Blackhole. The cases write only where every hand-over does.
#include "devgate/tenstorrent_client.h"
#include "drivers/selftest/suite.h"
#include "drivers/tenstorrent/common/abi.h"

namespace devgate::drivers::tenstorrent {
namespace {

using namespace selftest;

namespace tt = client::tt;

constexpr const char* kCard = "card";

// Places that no harvesting takes away.
struct Tiles {
  tt::Place l1;
  tt::Place dram;
};
constexpr Tiles kWormhole{{0, 18, 18, 0x2'0000}, {0, 0, 0, 0x100'0000}};
constexpr Tiles kBlackhole{{0, 1, 2, 0x2'0000}, {0, 17, 12, 0x100'0000}};

class TileMemory final : public Memory {
 public:
  TileMemory(std::string name, tt::Card card, tt::Place place)
      : Memory(std::move(name), kPageSize), card_(std::move(card)), place_(place) {}

  client::Status write(std::span<const std::byte> from) const override {
    return card_.write(place_, from);
  }
  client::Status read(std::span<std::byte> to) const override { return card_.read(place_, to); }

 private:
  tt::Card card_;
  tt::Place place_;
};

FoundMemory memory_of_tile(const Fixture& fixture, tt::Place Tiles::* which, const char* name) {
  const Tiles& tiles = fixture.device().pci_id == "1e52:401e" ? kWormhole : kBlackhole;
  tt::Card card = TRY(check(tt::Card::open(fixture.platform(), fixture.node(kCard)), "a window"));
  return std::make_unique<TileMemory>(name, std::move(card), tiles.*which);
}

Outcome<> open_card(Fixture& fixture) { return fixture.open(kCard); }

CaseResult read_ids(Fixture& fixture) {
  tenstorrent_get_device_info info{};
  info.in.output_size_bytes = sizeof(info.out);
  info = TRY(fixture.call(kCard, TENSTORRENT_IOCTL_GET_DEVICE_INFO, info));
  return fixture.compare_ids(info.out.vendor_id, info.out.device_id);
}

CaseResult pin_page(Fixture& fixture) {
  const client::Buffer page = TRY(check(fixture.file(kCard).allocate(kPageSize), "a DMA buffer"));
  tenstorrent_pin_pages pin{};
  pin.in.output_size_bytes = sizeof(pin.out);
  pin.in.virtual_address = page.dma_address();
  pin.in.size = kPageSize;
  TRY(fixture.call(kCard, TENSTORRENT_IOCTL_PIN_PAGES, pin));
  TRY(fixture.call(kCard, TENSTORRENT_IOCTL_UNPIN_PAGES,
                   tenstorrent_unpin_pages{{page.dma_address(), kPageSize}}));
  return "pinned and unpinned a page";
}

CaseResult use_l1(Fixture& fixture) {
  return leave_marker(*TRY(memory_of_tile(fixture, &Tiles::l1, "Tensix L1")), random_marker());
}

FoundMemory dram(Fixture& fixture) { return memory_of_tile(fixture, &Tiles::dram, "DRAM"); }

}  // namespace

std::vector<Suite> self_tests() {
  return {{"tenstorrent",
           &open_card,
           {{"identity", &read_ids}, {"dma-mapping", &pin_page}, {"l1", &use_l1}},
           {{"window-export", {"TENSTORRENT_IOCTL_EXPORT_TLB_DMABUF", "tlb_id=0xffffffff"}},
            {"unknown-pin-flag", {"TENSTORRENT_IOCTL_PIN_PAGES", "flags=0x80000000"}}},
           &dram}};
}

}  // namespace devgate::drivers::tenstorrent
