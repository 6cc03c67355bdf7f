// Each of the guard's rules: harm in the model with it off, and none with it on.
#include <functional>
#include <random>

#include "tests/unit/drivers/tenstorrent/rig.h"

namespace devgate::drivers::tenstorrent::test {
namespace {

constexpr uint32_t kNocRead = 0;
constexpr uint32_t kAtomic = 1;
constexpr uint32_t kNocWrite = 2;
constexpr uint32_t kByteMask = 4;
constexpr uint32_t kInline = 8;
constexpr uint32_t kMulticast = 0x20;

enum class On : uint8_t { kBoth, kWormhole, kBlackhole };

struct Attempt {
  std::string rule;
  Harm harm;
  std::function<Checked<>(Tenant&, ModelCard&)> make;
  On on = On::kBoth;
};

Checked<> reading(Tenant& tenant, Point name, uint64_t address, uint8_t noc = 0) {
  TRY(tenant.read(name, address, noc));
  return {};
}

std::string rule_of(const Checked<>& outcome) {
  return outcome ? "ok" : std::string(outcome.error().rule.id);
}

void check_attempts(const std::vector<Attempt>& attempts) {
  for (size_t row = 0; const Attempt& attempt : attempts) {
    for (const bool wormhole : {true, false}) {
      if (attempt.on == (wormhole ? On::kBlackhole : On::kWormhole)) continue;
      CAPTURE(row, attempt.rule, wormhole);
      ModelCard card{wormhole};
      {
        Tenant shipped(card);
        CHECK_FALSE(attempt.make(shipped, card).has_value());
      }
      {
        Tenant with_rule(card, std::string(kEverything));
        CHECK(rule_of(attempt.make(with_rule, card)) == attempt.rule);
      }
      CHECK(card.journal().harm_count == 0);
      CHECK(card.journal().niu_requests + card.journal().dma_transfers == 0);
      Tenant without(card,
                     fmt::format("{}.remove = ['{}']\n{}", card.kind, attempt.rule, kEverything));
      std::ignore = attempt.make(without, card);
      CHECK(card.journal().count_of(attempt.harm) > 0);
    }
    ++row;
  }
}

TEST_CASE("Tenstorrent guard: BAR0 leads to no ARC on a card that lacks the wire",
          "[tenstorrent]") {
  ModelCard card{false};
  Tenant tenant(card);
  CHECK(verdict(tenant.load(0x1FE3'0060)) == "gate.no-window EPERM");
  CHECK(verdict(tenant.load(0x1FF3'0060)) == "guard.no-target EPERM");
  CHECK(card.journal().harm_count == 0);
}

TEST_CASE("Tenstorrent guard: targets that do harm are refused under every name", "[tenstorrent]") {
  using enum Harm;
  const auto at = [](Point name, uint64_t address, uint8_t noc = 0) {
    return [=](Tenant& tenant, ModelCard&) { return reading(tenant, name, address, noc); };
  };
  check_attempts({
      {"hanging-register", kHostHangingRegister, at({1, 1}, 0xFFB1'1030), On::kWormhole},
      {"hanging-register", kHostHangingRegister, at({18, 18}, 0xFFB1'1030), On::kWormhole},
      {"hanging-register", kHostHangingRegister, at({8, 10}, 0x5'FFB1'1030, 1), On::kWormhole},
      {"core-private-ram", kCorePrivateRam, at({20, 2}, 0xFFB1'4000), On::kBlackhole},
      {"absent-tiles", kFusedTile,
       [](Tenant& tenant, ModelCard& card) { return reading(tenant, card.fused, 0); }},
      {"absent-tiles", kFusedTile, at({1, 7}, 0), On::kWormhole},
      {"absent-tiles", kFusedTile, at({8, 4}, 0, 1), On::kWormhole},
      {"absent-tiles", kFusedTile, at({48, 34}, 0, 1), On::kBlackhole},
      {"absent-tiles", kFusedTile, at({2, 1}, 0, 1), On::kBlackhole},  // Ethernet, at raw (14,1)
      {"absent-tiles", kMissingTile, at({1, 13}, 0), On::kWormhole},
      {"absent-tiles", kMissingTile, at({17, 0}, 0), On::kBlackhole},
      {"arc-peripherals", kArcPeripheral, at({0, 10}, 0x8'8002'0000), On::kWormhole},
      {"arc-peripherals", kArcPeripheral, at({8, 24}, 0x8'8002'0000), On::kBlackhole},
      {"overlay", kOverlay,
       [](Tenant& tenant, ModelCard& card) { return tenant.write(card.tensix, 0xFFB4'0000, 1); }},
      {"overlay", kOverlay,
       [](Tenant& tenant, ModelCard& card) {
         return tenant.request({kNocWrite | kInline, card.other_tensix, 0xFFB4'0000});
       }},
      {"window-flags", kLinkedWindow,
       [](Tenant& tenant, ModelCard& card) -> Checked<> {
         auto config = Tenant::config_for(card.tensix);
         config.linked = 1;
         TRY(tenant.aim(config, 0));
         return tenant.store(tenant.window.offset, 1);
       }},
      {"window-flags", kMulticastRead,
       [](Tenant& tenant, ModelCard&) -> Checked<> {
         TRY(tenant.aim({.x_end = 2, .y_end = 3, .x_start = 1, .y_start = 2, .mcast = 1}, 0));
         TRY(tenant.load(tenant.window.offset));
         return {};
       }},
      {"messages", kDangerousMessage,
       [](Tenant& tenant, ModelCard&) -> Checked<> {
         TRY(tenant.store(0x1FF3'0074, 0xAA2B));
         return tenant.store(0x1FF3'0100, 1 << 16);
       },
       On::kWormhole},
  });
}

TEST_CASE("Tenstorrent guard: requests that do harm are refused at the store that starts them",
          "[tenstorrent]") {
  using enum Harm;
  const auto copy = [](uint32_t control, uint64_t from, uint64_t to, uint64_t length,
                       uint32_t tag = 0) {
    return [=](Tenant& tenant, ModelCard& card) {
      return tenant.request({control, card.tensix, from, card.other_tensix, to, length, 0, tag});
    };
  };
  check_attempts({
      {"length", kZeroLengthRequest, copy(kNocRead, 0, 0, 0)},
      {"length", kZeroLengthRequest, copy(kNocWrite, 0, 0, 0)},
      {"length", kOverlongRequest, copy(kNocWrite, 0, 0, 8193), On::kWormhole},
      {"length", kOverlongRequest, copy(kNocRead, 0, 0, 16385), On::kBlackhole},
      {"alignment", kMisalignedRequest, copy(kNocWrite, 0, 8, 32)},
      {"alignment", kMisalignedRequest,
       [](Tenant& tenant, ModelCard& card) {
         return tenant.request(
             {kNocRead, card.dram, card.wormhole ? 16U : 32U, card.tensix, 0, 64});
       }},
      {"alignment", kMisalignedRequest,
       [](Tenant& tenant, ModelCard& card) {
         return tenant.request(
             {kNocRead, card.arc, card.arc_base + 0x1000'0004, card.tensix, 0, 4});
       }},
      {"bounds", kRequestOutsideMemory,
       [](Tenant& tenant, ModelCard& card) {
         return tenant.request(
             {kNocWrite, card.tensix, 0, card.other_tensix, card.l1_size - 16, 32});
       }},
      {"bounds", kRequestOutsideMemory,
       [](Tenant& tenant, ModelCard& card) {
         return tenant.request(
             {kNocRead, card.other_tensix, card.l1_size - 16, card.tensix, 0, 32});
       }},
      {"bounds", kRequestOutsideMemory,
       [](Tenant& tenant, ModelCard& card) { return tenant.request({kAtomic, card.dram}); }},
      {"request-flags", kOverlay, copy(kNocWrite, 0, 0, 16, 0x40)},
      {"request-flags", kUnsafeRequest, copy(kNocWrite | 1U << 31U, 0, 0, 16), On::kBlackhole},
      {"request-flags", kUnsafeRequest, copy(kNocWrite | kInline, 0, 0, 0xF), On::kBlackhole},
      {"absent-tiles", kFusedTile,
       [](Tenant& tenant, ModelCard& card) {
         return tenant.request({kNocRead, card.fused, 0, card.tensix, 0, 4});
       }},
      {"pcie-dma", kDmaOutsidePinnedMemory,
       [](Tenant& tenant, ModelCard& card) -> Checked<> {
         const Tenant::Pinned host = TRY(tenant.pin(kPageSize));
         TRY(tenant.aim(Tenant::config_for(card.dram), 0));
         return tenant.dma_to_device(host.bus, 0, 64, host.bus + (1 << 20));
       }},
  });
}

TEST_CASE("Tenstorrent guard: an alias is allowed only where clients need it", "[tenstorrent]") {
  ModelCard card{GENERATE(true, false)};
  Tenant tenant(card);
  for (const uint64_t address : {uint64_t{0x8'0000'0000}, 0x8'0000'0100 + kNiu, kNiu + 0x2100}) {
    CHECK(verdict(tenant.read(card.tensix, address)) == "guard.no-target EPERM");
  }
  CHECK(verdict(tenant.read(card.arc, 0x8'2000'0000)) == "ok");
  CHECK(card.journal().harm_count == 0);
}

TEST_CASE("Tenstorrent guard: control bits are held to the documented forms", "[tenstorrent]") {
  ModelCard card{GENERATE(true, false)};
  Tenant tenant(card);
  const auto write = [&](uint32_t flags) {
    return verdict(tenant.request(
        {kNocWrite | flags, card.tensix, 0, card.other_tensix, 0, 16, 0, 0, card.other_tensix}));
  };
  for (const uint32_t flags :
       {0x8080U, 0xC080U, 0x0800'0000U, kMulticast, kMulticast | 0x4180U, 0x40U}) {
    CHECK(write(flags) == "request-flags EINVAL");
  }
  for (const uint32_t flags : {kMulticast | 0x8180U, 0x6080U}) CHECK(write(flags) == "ok");
  // Again, with what hardware has left in NOC_CTRL.
  CHECK(verdict(tenant.write(card.tensix, kNiu + (card.wormhole ? 0x28 : 0x40), 1)) == "ok");
  CHECK(verdict(tenant.request({kNocRead, card.tensix, 0, card.dram, 0, 64})) == "bounds EINVAL");
  CHECK(verdict(tenant.request({kAtomic | 0x10, card.tensix, 0, card.dram, 0})) == "bounds EINVAL");
  CHECK(card.journal().niu_requests == 3);
}

TEST_CASE("Tenstorrent guard: registers get words and so does Wormhole's DRAM", "[tenstorrent]") {
  ModelCard card{true};
  Tenant tenant(card);
  std::array<std::byte, 16> bytes{};
  REQUIRE(tenant.aim(Tenant::config_for(card.tensix), kNiu).has_value());
  const uint64_t reads = card.journal().noc_reads;
  REQUIRE(tenant.transfer(tenant.in_window(kNiu + 0x200), bytes, false).has_value());
  CHECK(card.journal().noc_reads == reads + 4);
  REQUIRE(tenant.write(card.dram, 0, 0xAABB'CCDD).has_value());
  REQUIRE(tenant.transfer(tenant.in_window(1), std::span(bytes).first(2), true).has_value());
  CHECK(card.journal().noc_reads == reads + 6);
  CHECK(tenant.load(tenant.in_window(0)).value() == 0xAA00'00DD);
}

TEST_CASE("Tenstorrent guard: a field that is no length is not taken for one", "[tenstorrent]") {
  ModelCard card{GENERATE(true, false)};
  Tenant tenant(card);
  const Point own = card.tensix;
  const Point other = card.other_tensix;
  REQUIRE(tenant.write(own, 0x100, 0x1234'5678).has_value());
  CHECK(verdict(tenant.request({kNocWrite | kInline, other, kSoftReset, {}, 0, 0, kAllHeld | 1})) ==
        "ok");
  CHECK(tenant.read(other, kSoftReset).value() == (kAllHeld | 1));
  CHECK(verdict(tenant.request({kNocWrite | kByteMask, own, 0x100, other, 0x200, 0xF000'0003})) ==
        "ok");
  CHECK(tenant.read(other, 0x200).value() == 0x5678);
  CHECK(verdict(tenant.request({kAtomic, other, 0x100, {}, 0, 0x10'107C})) == "ok");
  CHECK(card.journal().niu_requests == 3);
  CHECK(card.journal().harm_count == 0);
}

TEST_CASE("Tenstorrent guard: the limit is the packet size and a policy can only lower it",
          "[tenstorrent]") {
  ModelCard card{GENERATE(true, false)};
  const auto read = [&](Tenant& tenant, uint64_t length) {
    return tenant.request({kNocRead, card.dram, 0, card.tensix, 0, length});
  };
  const auto limit = [&](uint64_t length) {
    return fmt::format("{}.guard.length = {{ check = 'length', reason = 'r', max_length = {} }}",
                       card.kind, length);
  };
  Tenant plain(card);
  CHECK(verdict(read(plain, card.packet)) == "ok");
  if (!card.wormhole) CHECK(verdict(read(plain, (uint64_t{1} << 32U) + 64)) == "length EINVAL");
  Tenant limited(card, limit(2048));
  CHECK(verdict(read(limited, 2048)) == "ok");
  CHECK(detail_of(read(limited, 2049)) == "length=2049 limit=2048");
  CHECK(detail_of(read(limited, 14336)) == "length=14336 limit=2048");
  CHECK(card.journal().niu_requests == 2);
  const Loaded raised(tenstorrent_sources(limit(card.packet + 1)), card.kind);
  CHECK(drivers::make_guard(raised.policy()).error().message.starts_with("site.toml:2:"));
}

TEST_CASE("Tenstorrent guard: an initiator can be started in no way that is not judged",
          "[tenstorrent]") {
  ModelCard card{GENERATE(true, false)};
  Tenant tenant(card, std::string(kEverything));  // its registers are zero: a read of no bytes
  const uint64_t command = kNiu + (card.wormhole ? 0x28 : 0x40);
  const uint64_t stride = card.wormhole ? 0x400 : 0x800;
  for (const uint64_t alias :
       {uint64_t{0}, 3 * stride, 4 * stride, uint64_t{0x1'0000}, uint64_t{0x1'8000}}) {
    CHECK(verdict(tenant.write(card.tensix, command + alias, 1)) == "length EINVAL");
  }
  CHECK(verdict(tenant.write(card.wormhole ? card.tensix : card.dram, command + 0x7'0000'0000,
                             1)) == "length EINVAL");

  std::array<std::byte, 8> ones{};
  ones.fill(std::byte{1});
  REQUIRE(tenant.aim(Tenant::config_for(card.tensix), command).has_value());
  CHECK(verdict(tenant.transfer(tenant.in_window(command), std::span(ones).first(1), true)) ==
        "guard.register EPERM");
  CHECK(verdict(tenant.transfer(tenant.in_window(command - 4), ones, true)) ==
        "guard.register EPERM");
  CHECK(verdict(tenant.transfer(tenant.in_window(command), ones, true)) == "guard.register EPERM");
  REQUIRE(tenant.aim({.x_end = 2, .y_end = 3, .x_start = 1, .y_start = 2, .mcast = 1}, command)
              .has_value());
  CHECK(verdict(tenant.store(tenant.in_window(command), 1)) == "guard.register EPERM");

  const Point other = card.other_tensix;
  CHECK(verdict(tenant.request({kNocWrite | kInline, other, command, {}, 0, 0, 1})) ==
        "guard.register EPERM");
  CHECK(verdict(tenant.request({kNocWrite, card.tensix, command % 16, other, command, 4})) ==
        "guard.register EPERM");
  CHECK(verdict(tenant.call(TENSTORRENT_IOCTL_SET_NOC_CLEANUP,
                            tenstorrent_set_noc_cleanup{32, 0, 1, static_cast<uint8_t>(other.x),
                                                        static_cast<uint8_t>(other.y), 0, 0,
                                                        command, 1})) == "guard.register EPERM");
  const Tenant::Pinned host = tenant.pin(kPageSize).value();
  REQUIRE(tenant.aim(Tenant::config_for(other), command).has_value());
  CHECK(verdict(tenant.dma_to_device(host.bus, command, 4, host.bus)) == "guard.register EPERM");
  tenant.close(tenant.file);
  CHECK(card.journal().niu_requests == 0);
}

TEST_CASE("Tenstorrent guard: only the compute policy lets a core start", "[tenstorrent]") {
  const bool compute = GENERATE(true, false);
  ModelCard card{GENERATE(true, false)};
  Tenant tenant(card, "", compute);
  const std::string expected = compute ? "ok" : "no-device-code EPERM";
  const Point other = card.other_tensix;
  CHECK(verdict(tenant.write(card.tensix, kSoftReset, kAllHeld & ~0x800U)) == expected);
  CHECK(verdict(tenant.request(
            {kNocWrite | kInline, other, kSoftReset, {}, 0, 0, kAllHeld & ~0x800U})) == expected);
  CHECK(verdict(tenant.call(TENSTORRENT_IOCTL_SET_NOC_CLEANUP,
                            tenstorrent_set_noc_cleanup{32, 0, 1, static_cast<uint8_t>(other.x),
                                                        static_cast<uint8_t>(other.y), 0, 0,
                                                        kSoftReset, kAllHeld & ~0x1800U})) ==
        expected);
  CHECK_FALSE(tenant.request({kNocWrite, card.tensix, 0, other, kSoftReset, 4}).has_value());
  CHECK(verdict(tenant.request({kNocRead, other, 0, card.tensix, 0, 0})) == "length EINVAL");
  tenant.close(tenant.file);
  CHECK(card.journal().core_releases == (compute ? 3 : 0));
  CHECK(card.journal().harm_count == 0);
}

TEST_CASE("Tenstorrent guard: a multicast is judged at each tile that it reaches",
          "[tenstorrent]") {
  ModelCard card{GENERATE(true, false)};
  Tenant tenant(card,
                "tenstorrent.guard.kept = { check = 'target', reason = 'r', tiles = ['tensix'], at "
                "= [[1, 2]], access = 'none' }");
  const auto send = [&](uint16_t x_start, uint16_t x_end, uint16_t y_start,
                        uint16_t y_end) -> Checked<> {
    TRY(tenant.aim(
        {.x_end = x_end, .y_end = y_end, .x_start = x_start, .y_start = y_start, .mcast = 1}, 0));
    return tenant.store(tenant.window.offset, 7);
  };
  CHECK(verdict(send(2, 4, 2, 4)) == "ok");
  CHECK(tenant.read({4, 3}, 0).value() == 7);
  CHECK(verdict(send(4, 2, 2, 2)) == "kept EPERM");
  CHECK(verdict(send(1, 1, 5, 3)) == "kept EPERM");
  CHECK(verdict(send(4, 2, 3, 4)) == "ok");
  CHECK(verdict(send(0, 0, 2, 4)) == "absent-tiles EPERM");
  CHECK(card.journal().harm_count == 0);
}

TEST_CASE("Tenstorrent guard: a rule on one tile of a DRAM bank holds for the bank",
          "[tenstorrent]") {
  ModelCard card{true};
  Tenant tenant(card,
                "wormhole.guard.kept = { check = 'target', reason = 'r', tiles = ['dram'], at = "
                "[[0, 11]], access = 'none', ranges = [[0, 4096]] }");
  for (const Point name : {Point{0, 0}, Point{0, 1}, Point{16, 16}, card.arc}) {
    CHECK(verdict(tenant.read(name, 0)) == "kept EPERM");
    CHECK(verdict(tenant.read(name, 4096)) == "ok");
  }
  CHECK(verdict(tenant.read({5, 0}, 0)) == "ok");
}

TEST_CASE("Tenstorrent guard: the configuration page aims only the sandbox's own windows",
          "[tenstorrent]") {
  ModelCard card{true};
  Tenant tenant(card);
  const auto aim = [&](uint64_t id, Point name, uint64_t address) -> Checked<> {
    uint64_t fields = address >> 20U | uint64_t{name.x} << 16U | uint64_t{name.y} << 22U;
    return tenant.transfer(0x1FC0'0000 + (8 * id), bytes_of(fields), true);
  };
  CHECK(verdict(tenant.load(tenant.window.offset)) == "guard.window EPERM");  // not aimed yet
  REQUIRE(tenant.write(card.dram, 0x30'0010, 42).has_value());
  CHECK(tenant.load(0x1FC0'0000 + (8 * tenant.window.id)).value() == 3);
  CHECK(verdict(aim(tenant.window.id, {1, 1}, 0xFFB0'0000)) == "ok");
  const uint64_t reads = card.journal().noc_reads;
  CHECK(verdict(tenant.load(tenant.window.offset + 0x1'1030)) == "hanging-register EPERM");
  CHECK(card.journal().noc_reads == reads);
  CHECK(verdict(aim(tenant.window.id, {0, 1}, 0x30'0000)) == "ok");
  CHECK(tenant.load(tenant.window.offset + 0x10).value() == 42);
  for (const uint64_t id : {0U, 100U, 185U})
    CHECK(verdict(aim(id, {1, 1}, 0)) == "guard.window EPERM");
  CHECK(card.journal().harm_count == 0);
}

TEST_CASE("Tenstorrent guard: DMA and the NoC reach only pinned memory", "[tenstorrent]") {
  ModelCard card{GENERATE(true, false)};
  Tenant tenant(card, "", true);
  const Tenant::Pinned host = tenant.pin(kPageSize, TENSTORRENT_PIN_PAGES_NOC_DMA).value();
  const Tenant::Pinned read_only = tenant.pin(kPageSize, TENSTORRENT_PIN_PAGES_READ_ONLY).value();
  host.word(4) = 99;
  REQUIRE(tenant.aim(Tenant::config_for(card.dram), 0).has_value());
  CHECK(verdict(tenant.dma_to_device(host.bus + 16, 0x100, 4, host.bus)) == "ok");
  CHECK(tenant.load(tenant.in_window(0x100)).value() == 99);
  CHECK(host.word(0) == 0xFACA);
  CHECK(verdict(tenant.dma_to_device(read_only.bus, 0, kPageSize, host.bus)) == "ok");
  for (const auto& [bus, size, completion] : {std::tuple{host.bus, 0U, host.bus},
                                              {host.bus, 6U, host.bus},
                                              {host.bus + 4, 4096U, host.bus},
                                              {host.bus, 4U, read_only.bus}}) {
    CHECK(verdict(tenant.dma_to_device(bus, 0, size, completion)) == "pcie-dma EFAULT");
  }
  CHECK(verdict(tenant.dma_to_device(host.bus, card.window_size - 4, 8, host.bus)) ==
        "guard.window EPERM");

  CHECK(verdict(tenant.request({kNocRead, card.pcie, host.noc, card.tensix, 0, 64})) == "ok");
  CHECK(tenant.read(card.tensix, 16).value() == 99);
  CHECK(verdict(tenant.request({kNocRead, card.pcie, host.noc + 64, card.tensix, 0, kPageSize})) ==
        "guard.not-pinned EFAULT");
  REQUIRE(tenant
              .call(TENSTORRENT_IOCTL_UNPIN_PAGES,
                    tenstorrent_unpin_pages{{host.buffer->address, kPageSize}})
              .has_value());
  CHECK(verdict(tenant.read(card.pcie, host.noc)) == "guard.not-pinned EFAULT");
  CHECK(card.journal().dma_transfers == 2);
  CHECK(card.journal().harm_count == 0);
}

TEST_CASE("Tenstorrent guard: a tenant cannot stop the clocks of the tiles that it touches",
          "[tenstorrent]") {
  ModelCard card{false};
  Tenant tenant(card);
  CHECK(verdict(tenant.call(TENSTORRENT_IOCTL_SET_POWER_STATE,
                            tenstorrent_power_state{40, 0, 0, 4, 0})) == "ok");
  CHECK(verdict(tenant.read(card.tensix, 0)) == "ok");
  CHECK(card.journal().harm_count == 0);
}

TEST_CASE("Tenstorrent guard: no random access or request does harm", "[tenstorrent]") {
  const bool compute = GENERATE(true, false);
  ModelCard card{GENERATE(true, false)};
  Tenant tenant(card, "", compute);
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): so that a failure repeats
  const auto one_of = [&](std::initializer_list<uint64_t> values) {
    return std::span(values)[random() % values.size()];
  };
  const auto any_name = [&] {
    if (random() % 3 != 0)
      return std::array{card.tensix, card.other_tensix, card.dram, card.arc, card.pcie}.at(
          random() % 5);
    return Point{low_word(random() % 64), low_word(random() % 64)};
  };
  const auto any_address = [&] {
    const uint64_t base = one_of({0, 0, 0, 0, 0, 0x1000, card.l1_size, 0x8000'0000, 0xFF00'0000,
                                  0xFFB1'1030, 0xFFB1'4000, kSoftReset, kNiu + 0x28, kNiu + 0x100,
                                  0xFFB4'0000, 0x8002'0000, 0x1000'0000});
    return base + one_of({0, 0, 0, 0, 0, 0, 0x8'0000'0000, 0x1'0000'0000}) +
           one_of({0, 0, 0, 4, 16, 64}) - (base == 0 ? 0 : one_of({0, 0, 64}));
  };
  int allowed = 0;
  for (int round = 0; round < 1500; ++round) {
    const auto noc = static_cast<uint8_t>(random() % 2);
    const Point name = any_name();
    const uint64_t address = any_address();
    CAPTURE(compute, card.kind, noc, name.x, name.y, address);
    allowed += tenant.read(name, address, noc) ? 1 : 0;
    allowed += tenant.write(name, address, low_word(one_of({0, 1, 0x1000, kAllHeld})), noc) ? 1 : 0;
    REQUIRE(card.journal().harm_count == 0);
    const uint64_t control =
        (random() % 4) | one_of({0, 0, 0, kByteMask, kInline, 0x10, kMulticast | 0x100, 0x40});
    std::ignore = tenant.request(
        {low_word(control), any_name(), any_address(), any_name(), any_address(),
         one_of({0, 1, 4, 16, 64, 128, card.packet, card.packet + 16, 0xFFFF'FFFF}),
         low_word(one_of({0, kAllHeld})), low_word(one_of({0, 0, 0, 0, 0x200})), any_name()},
        kNiu + (noc * uint64_t{0x1'0000}));
    CAPTURE(round, card.journal().last_harm);
    REQUIRE(card.journal().harm_count == 0);
  }
  CHECK(allowed > 300);
  CHECK(card.journal().niu_requests > 10);
  CHECK((compute || card.journal().core_releases == 0));
}

}  // namespace
}  // namespace devgate::drivers::tenstorrent::test
