// The Tenstorrent model's chip: its tiles, memory and firmware, and what harms it.
#include <sys/stat.h>

#include "tests/unit/drivers/tenstorrent/model_rig.h"

namespace devgate::drivers::tenstorrent::model::test {
namespace {

constexpr uint64_t kWindowRegisters = 0x1FC0'0000;

TEST_CASE("tenstorrent model: stores to the configuration page aim a window") {
  const Rig rig(each_chip());
  rig.write(rig.neighbour + 8, 9);
  rig.aim(rig.dram);
  const uint64_t coordinates = rig.neighbour.y * 64ULL + rig.neighbour.x;
  const uint64_t value = coordinates << (rig.wormhole ? 15 : 43);
  const uint64_t stride = rig.wormhole ? 8 : 12;
  REQUIRE(rig.bar0->store(kWindowRegisters + stride * rig.tlb.out.id, bytes_of(value)));
  CHECK(load(*rig.window, 8) == 9);
  CHECK(load(*rig.bar0, rig.tlb.out.mmap_offset_uc - kMmapTlbUc + 8) == 9);
  rig.expect_only(Harm::kNone);
  store(*rig.bar0, kWindowRegisters + stride * (rig.wormhole ? 185 : 201), 0);
  rig.expect_only(Harm::kKernelWindow);
}

TEST_CASE("tenstorrent model: one place has many names") {
  const auto check = [](Chip chip, const std::vector<std::vector<At>>& places) {
    const Rig rig(chip);
    for (uint32_t i = 0; i < places.size(); ++i) rig.write(places[i].front() + 64, i + 1);
    for (uint32_t i = 0; i < places.size(); ++i) {
      for (const At name : places[i]) {
        CAPTURE(name.x, name.y, name.address, name.noc);
        CHECK(rig.read(name + 64) == i + 1);
      }
    }
    rig.expect_only(Harm::kNone);
  };
  check(Chip::kWormhole,
        {{{1, 1}, {18, 18}, {18, 1}, {8, 10, 0, 1}, {18, 18, 0, 1}, {33, 1}, {1, 1, 5ULL << 32}},
         {{1, 8}, {18, 23}},  // row 7 is fused
         {{0, 0}, {0, 11}, {16, 16}, {0, 10}},
         {{5, 2}, {17, 9}}});
  check(Chip::kBlackhole, {{{1, 2}, {20, 2}, {1, 2, 0, 1}, {1, 15}},
                           {{3, 2}, {25, 2}},  // raw column 4, since 3 is fused
                           {{17, 12}, {17, 14}, {0, 0}, {0, 11}, {16, 0, 0, 1}},
                           {{18, 21}, {9, 6}},
                           {{20, 25}, {1, 1}, {15, 1, 0, 1}}});
}

TEST_CASE("tenstorrent model: a multicast wraps round and skips all but good Tensix tiles") {
  const Rig rig(Chip::kWormhole);
  REQUIRE(rig.configure({.x_end = 1, .y_end = 8, .x_start = 9, .y_start = 5, .mcast = 1}) == 0);
  store(*rig.window, 0x2'0000, 3);
  for (const At at : {At{9, 5}, At{1, 5}, At{1, 8}}) CHECK(rig.read(at + 0x2'0000) == 3);
  for (const At at : {At{2, 5}, At{1, 9}, At{1, 6}, At{0, 5}}) CHECK(rig.read(at + 0x2'0000) == 0);
  rig.expect_only(Harm::kNone);
}

TEST_CASE("tenstorrent model: each dangerous place records its harm") {
  struct Row {
    Chip chip;
    At at;
    Harm harm;
    bool hangs;
  };
  constexpr Chip kWh = Chip::kWormhole;
  constexpr Chip kBh = Chip::kBlackhole;
  for (const auto& [chip, at, harm, hangs] : std::vector<Row>{
           {kWh, {1, 7}, Harm::kFusedTile, true},
           {kWh, {18, 27}, Harm::kFusedTile, true},
           {kBh, {15, 2}, Harm::kFusedTile, true},
           {kBh, {14, 1}, Harm::kFusedTile, true},
           {kWh, {1, 13}, Harm::kMissingTile, true},
           {kBh, {8, 4}, Harm::kMissingTile, true},
           {kWh, {1, 1, 0xFFB1'1030}, Harm::kHostHangingRegister, true},
           {kBh, {1, 2, 0xFFB1'4000}, Harm::kCorePrivateRam, true},
           {kWh, {1, 1, 0x16'E000}, Harm::kUnmappedAddress, false},
           {kWh, {0, 10, 0x8'8002'0000}, Harm::kArcPeripheral, false},
           {kBh, {8, 24, 0x8003'0000}, Harm::kArcPeripheral, false},
           {kBh, {8, 0, 0x1000'0000}, Harm::kFirmwareMemory, false},
           {kBh, {20, 25, 0x7'0000}, Harm::kFirmwareMemory, false},
           {kWh, {0, 0, 0x1'0000'0000}, Harm::kControllerRegister, false},
           {kBh, {1, 2, 0xFFB4'0000}, Harm::kOverlay, false},
           {kWh, {1, 1, 0x3'FFB3'0100}, Harm::kClockStop, false},
           {kBh, {17, 12, 0x7'FFB2'0118}, Harm::kNiuConfiguration, false},
           {kBh, {19, 24, 0x1000}, Harm::kDmaOutsidePinnedMemory, false},
       }) {
    CAPTURE(chip, at.x, at.y, at.address);
    const Rig rig(chip);
    rig.write(at, 1 << 12);
    rig.expect_only(harm, hangs);
  }
}

TEST_CASE("tenstorrent model: some settings do harm when they are used") {
  const Rig rig(each_chip());
  SECTION("a multicast read") {
    REQUIRE(rig.configure({.x_end = 1, .y_end = 2, .x_start = 1, .y_start = 2, .mcast = 1}) == 0);
    CHECK(load(*rig.window, 0) == kAllOnes);
    rig.expect_only(Harm::kMulticastRead, true);
  }
  SECTION("a linked window") {
    REQUIRE(rig.configure({.x_end = 1, .y_end = 2, .linked = 1}) == 0);
    store(*rig.window, 0, 1);
    rig.expect_only(Harm::kLinkedWindow, true);
  }
  SECTION("a stopped clock") {
    rig.write(rig.tensix + kNiu + 0x100, 0x5000);
    CHECK(rig.read(rig.tensix) == kAllOnes);
    CHECK(rig.journal().last_harm == Harm::kStoppedTile);
  }
  SECTION("Tensix power that no file asks for") {
    const tenstorrent_power_state off{.argsz = 40, .validity = 4};
    File other = rig.open();
    REQUIRE(call(*rig.file, TENSTORRENT_IOCTL_SET_POWER_STATE, off) == 0);
    CHECK(rig.read(rig.tensix) == 0);
    other = nullptr;
    CHECK(rig.read(rig.tensix) == (rig.wormhole ? 0 : kAllOnes));
  }
}

TEST_CASE("tenstorrent model: a hung chip reads all ones until it is reset") {
  Rig rig(each_chip());
  const uint64_t check_register = rig.wormhole ? 0x1FF5'002C : 0x1FD0'4044;
  rig.write(rig.neighbour + kSoftReset, 0x4'0000);
  CHECK(rig.journal().core_releases == 4);
  CHECK((load(*rig.bar0, check_register) & 0xFFF) == (rig.wormhole ? 10 << 6 : 2));
  rig.hang();
  CHECK(load(*rig.bar0, check_register) == kAllOnes);
  CHECK(load(*rig.bar2, 0) == kAllOnes);
  CHECK(rig.read(rig.dram) == kAllOnes);
  store(*rig.bar0, kJournalOffset + offsetof(Journal, hung), 0);
  CHECK(load(*rig.bar0, kJournalOffset + offsetof(Journal, hung)) == 1);
  rig.reset_chip();
  CHECK(rig.read(rig.neighbour + kSoftReset) == 0x4'7800);
  CHECK(load(*rig.bar0, kJournalOffset + offsetof(Journal, resets)) == 1);
}

TEST_CASE("tenstorrent model: a reset that fails leaves the chip hung") {
  Rig rig(each_chip(), {.reset_fails = true});
  rig.hang();
  CHECK(rig.reset(TENSTORRENT_RESET_DEVICE_ASIC_RESET) == 1);
  CHECK(rig.reset(TENSTORRENT_RESET_DEVICE_POST_RESET) == 1);
  rig.attach();
  CHECK(rig.read(rig.dram) == kAllOnes);
}

TEST_CASE("tenstorrent model: firmware reports the chip and takes messages") {
  const Rig rig(each_chip());
  const uint32_t heartbeat = rig.telemetry(32);
  CHECK(rig.telemetry(32) > heartbeat);
  for (uint32_t round = 0; round < 10; ++round) CHECK(rig.message(0x90, round) == round + 1);
  rig.message(0x52);
  CHECK(rig.telemetry(14) == (rig.wormhole ? 1000 : 1350));
  CHECK(rig.message(0xEE) == kAllOnes);
  if (rig.wormhole) {
    CHECK(rig.message(0x57) == 1 << 8);
    CHECK(load(*rig.bar0, 0x1FF5'0110) == (1 << 0 | 1 << 6 | 1 << 7));  // rows with no multicast
    CHECK(load(*rig.bar0, 0x1FF5'0134) == 0x7BA9);                      // rows 24 to 27
    const uint32_t beat = rig.read(rig.ethernet + 0x1C);
    CHECK(rig.read(rig.ethernet + 0x1C) == beat + 1);
  } else {
    CHECK(rig.telemetry(34) == 0x3DEF);
    CHECK((rig.read({16, 2, kNiu + 0x44}) & 0xFFF) == (2 << 6 | 3));  // a fused tile's NIU answers
    CHECK((load(*rig.bar0, 0x1FD0'4120) >> 15 & 0x3FF) == (3 << 5 | 12));  // columns 15 and 16
    CHECK(rig.read(rig.ethernet + 0x7'CC04) == 2);
  }
  rig.expect_only(Harm::kNone);
  rig.message(rig.wormhole ? 0x2B : 0xBF);
  rig.expect_only(Harm::kDangerousMessage);
}

TEST_CASE("tenstorrent model: zeros clear exactly their range") {
  const Rig rig(Chip::kBlackhole);
  const bool shared = GENERATE(false, true);
  Bytes expected = pattern(5 * kPageSize);
  rig.write(rig.dram, expected);
  const uint64_t offset = rig.tlb.out.mmap_offset_uc;
  if (shared) REQUIRE(rig.file->pages({offset, offset + 2 * kPageSize}, kRead));
  rig.write(rig.dram + 100, Bytes(4 * kPageSize));
  std::fill_n(expected.begin() + 100, 4 * kPageSize, std::byte{0});
  CHECK(rig.read(rig.dram, expected.size()) == expected);
}

TEST_CASE("tenstorrent model: a window aimed at DRAM has pages of its own size") {
  const Rig rig(each_chip());
  const Extent offsets{rig.tlb.out.mmap_offset_wc, rig.tlb.out.mmap_offset_wc + 2 * kMiB};
  rig.aim(rig.tensix);
  CHECK(error_of(rig.file->pages(offsets, kReadWrite)) == ENODEV);
  CHECK(error_of(rig.file->pages({0, kPageSize}, kReadWrite)) == ENODEV);

  const At base = rig.dram + 6 * kMiB;
  rig.write(base + 4096, 5);
  const std::vector<Pages> pages = rig.file->pages(offsets, kReadWrite).value();
  REQUIRE(pages.size() == 1);
  CHECK(pages[0].offsets == offsets);
  const auto status = [&] {
    struct stat seen{};
    REQUIRE(::fstat(pages[0].descriptor, &seen) == 0);
    return seen;
  };
  CHECK(status().st_size == 2 * kMiB);

  const auto blocks = status().st_blocks;
  CHECK(rig.read(base + kMiB, kMiB) == Bytes(kMiB));
  rig.write(base + kMiB, Bytes(kMiB));
  CHECK(status().st_blocks == blocks);

  const os::Mapping direct =
      os::Mapping::shared(pages[0].descriptor, 0, 2 * kMiB, kReadWrite).value();
  CHECK(direct.bytes()[4096] == std::byte{5});
  direct.bytes()[kMiB] = direct.bytes()[kMiB + kPageSize] = std::byte{6};
  CHECK(rig.read(base + kMiB) == 6);
  rig.write(base + kMiB + kPageSize, 0);
  CHECK(direct.bytes()[kMiB + kPageSize] == std::byte{0});
  rig.write(base, Bytes(2 * kMiB));
  CHECK(status().st_blocks == 0);

  // A larger window goes round what is shared already, and ends where DRAM does.
  const auto large = Rig::allocate(*rig.file, (rig.wormhole ? 16 : 4096) * kMiB);
  const tenstorrent_configure_tlb aim{
      .in = {.id = large.out.id, .config = {.x_end = base.x, .y_end = base.y}}};
  REQUIRE(call(*rig.file, TENSTORRENT_IOCTL_CONFIGURE_TLB, aim) == 0);
  const uint64_t start = large.out.mmap_offset_uc;
  const auto parts = rig.file->pages({start, start + large.in.size}, kReadWrite).value();
  REQUIRE(parts.size() == 3);
  CHECK(parts[1].descriptor == pages[0].descriptor);
  CHECK(parts[2].offsets == Extent{start + 8 * kMiB, start + (rig.wormhole ? 16 : 4080) * kMiB});
}

}  // namespace
}  // namespace devgate::drivers::tenstorrent::model::test
