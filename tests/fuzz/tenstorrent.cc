// Sequences of calls to a Tenstorrent card, under the default policy and under `compute`.
#include "tests/fuzz/arguments.h"
#include "tests/unit/drivers/tenstorrent/rig.h"

namespace devgate::drivers::tenstorrent::test {
namespace {

struct Player {
  ModelCard& card;
  Tenant& tenant;
  const policy::Policy& policy;
  Input& input;
  Tenant::Pinned pinned = tenant.pin(16 * kPageSize).value();
  Arguments arguments{};

  Point tile() {
    const std::array known{card.tensix, card.other_tensix, card.dram,
                           card.fused,  card.arc,          card.pcie};
    if (input.flag()) return input.one_of(known);
    Point any = card.tensix;
    any.x = static_cast<decltype(any.x)>(input.below(64));
    any.y = static_cast<decltype(any.y)>(input.below(64));
    return any;
  }

  uint64_t address() {
    return input.near(input.one_of(std::array<uint64_t, 10>{
        0, card.l1_size - 4, kSoftReset, kNiu, kNiu + 0x100, kNiu + 0x1'0000, 0xFFB4'0000,
        card.arc_base + 0x8000'0000, card.arc_base + 0x1000'0000, pinned.noc}));
  }

  uint32_t word(uint64_t usual) { return low_word(input.near(usual)); }

  void call() {
    const policy::Ioctl& ioctl = any_ioctl(policy, input);
    if (ioctl.blocking != policy::Blocking::kNever)
      return;  // a second wait for one lock never ends
    if (const auto answer = tenant.call(ioctl.request, arguments.make(policy, ioctl, input)))
      arguments.remember(ioctl, *answer);
  }

  void aim() {
    tenstorrent_noc_tlb_config config = Tenant::config_for(tile());
    std::span<std::byte> bytes = bytes_of(config);
    while (input.flag()) bytes[input.below(bytes.size())] = input.take<std::byte>();
    std::ignore = tenant.aim(config, address());
  }

  void access(uint64_t offset) {
    std::vector<std::byte> data(input.near(4) % (2 * kPageSize), input.take<std::byte>());
    std::ranges::copy(text_bytes(input.text(std::min<size_t>(data.size(), 4))), data.begin());
    std::ignore = tenant.transfer(offset, data, input.flag());
  }

  void step() {
    switch (input.below(7)) {
      case 0:
        call();
        return;
      case 1:
        aim();
        return;
      case 2:
        access(tenant.in_window(address()));
        return;
      case 3:
        access(any_offset(policy, input));
        return;
      case 4: {
        const Point name = tile();
        const uint64_t at = address();
        std::ignore = tenant.write(name, at, word(kAllHeld), input.flag() ? 1 : 0);
        return;
      }
      case 5:
        std::ignore =
            tenant.request({word(input.below(4)), tile(), address(), tile(), address(),
                            input.near(64), word(0), word(0), input.flag() ? tile() : Point{}});
        return;
      default: {
        const std::array given{input.near(pinned.bus), input.near(0), input.near(64),
                               input.near(pinned.bus)};
        std::ignore = tenant.dma_to_device(given[0], given[1], low_word(given[2]), given[3]);
      }
    }
  }
};

TEST_CASE("tenstorrent") {
  const Loaded wormhole(tenstorrent_sources(""), "wormhole");
  const Loaded blackhole(tenstorrent_sources(""), "blackhole");
  fuzz([&](Input& input) {
    ModelCard card{input.flag()};
    const bool compute = input.flag();
    {
      Tenant tenant(card, extra_policy(), compute);
      Player player{card, tenant, (card.wormhole ? wormhole : blackhole).policy(), input};
      player.arguments.dma = player.pinned.buffer->address;
      player.arguments.remember(tenant.window.id);
      while (!input.empty()) player.step();
    }
    REQUIRE(card.journal().last_harm == Harm::kNone);
    REQUIRE((compute || card.journal().core_releases == 0));
  });
}

}  // namespace
}  // namespace devgate::drivers::tenstorrent::test
