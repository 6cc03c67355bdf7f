// The Tenstorrent model's transfers: host memory, the DMA engine and NIU requests.
#include <algorithm>

#include "tests/unit/drivers/tenstorrent/model_rig.h"

namespace devgate::drivers::tenstorrent::model::test {
namespace {

// Values of NOC_CTRL.
constexpr uint32_t kNiuRead = 0;
constexpr uint32_t kNiuWrite = 2;
constexpr uint32_t kByteMask = 4;
constexpr uint32_t kInline = 8;
constexpr uint32_t kAcknowledged = 16;
constexpr uint32_t kLinked = 64;

TEST_CASE("tenstorrent model: pins are checked and seen from the NoC") {
  const Rig rig(each_chip());
  const os::Mapping ram = pages_of_ram(20);
  const auto pin = [&](uint32_t flags, uint64_t address, uint64_t size) {
    return call(*rig.file, TENSTORRENT_IOCTL_PIN_PAGES,
                tenstorrent_pin_pages{.in = {8, flags, address, size}});
  };
  const auto unpin = [&](uint64_t size) {
    return call(*rig.file, TENSTORRENT_IOCTL_UNPIN_PAGES,
                tenstorrent_unpin_pages{.in = {ram.address(), size}});
  };
  CHECK(pin(16, ram.address(), kPageSize) == EINVAL);
  CHECK(pin(0, ram.address() + 8, kPageSize) == EINVAL);
  CHECK(pin(0, ram.address(), 0) == EINVAL);
  CHECK(pin(0, 0, kPageSize) == EFAULT);

  const At seen = rig.pcie + rig.pin(ram, TENSTORRENT_PIN_PAGES_NOC_DMA).out.noc_address;
  CHECK(seen.address == (rig.wormhole ? 0x8'0000'0000 : 1ULL << 60));
  CHECK(pin(0, ram.address(), 20 * kPageSize) == EEXIST);
  rig.write(seen + 4000, pattern(200));
  CHECK(std::ranges::equal(ram.bytes().subspan(4000, 200), pattern(200)));
  for (uint64_t page = 1; page <= 16; ++page) {
    CHECK(pin(2, ram.address() + page * kPageSize, kPageSize) == (page < 16 ? 0 : ENOSPC));
  }
  CHECK(unpin(kPageSize) == EINVAL);
  CHECK(unpin(20 * kPageSize) == 0);
  rig.expect_only(Harm::kNone);

  rig.pin(ram, TENSTORRENT_PIN_PAGES_NOC_DMA | TENSTORRENT_PIN_PAGES_READ_ONLY);
  rig.write(seen + 4000, 0);
  CHECK(rig.read(seen + 4000, 200) == pattern(200));
  rig.expect_only(Harm::kDmaOutsidePinnedMemory);
  store(*rig.bar2, (rig.wormhole ? 0x1200 : 0x1000) + 4, 0);
  CHECK(rig.journal().last_harm == Harm::kIatuStore);
  CHECK(rig.read(seen) == kAllOnes);
}

TEST_CASE("tenstorrent model: a DMA buffer is shared by its mappings and the NoC") {
  const Rig rig(Chip::kWormhole);
  tenstorrent_allocate_dma_buf buffer{.in = {8192, 3, TENSTORRENT_ALLOCATE_DMA_BUF_NOC_DMA}};
  REQUIRE(call(*rig.file, TENSTORRENT_IOCTL_ALLOCATE_DMA_BUF, buffer) == 0);
  CHECK(call(*rig.file, TENSTORRENT_IOCTL_ALLOCATE_DMA_BUF, buffer) == EINVAL);
  CHECK(buffer.out.noc_address == 0x8'FFFE'0000 - 8192);
  const Extent second_page{0xF03'0000'1000, 0xF03'0000'2000};
  CHECK(error_of(rig.open()->pages(second_page, kRead)) == EINVAL);
  CHECK(error_of(rig.file->pages({second_page.start, second_page.end + 1}, kRead)) == EINVAL);
  const Pages pages = rig.file->pages(second_page, kRead).value().at(0);
  rig.write(rig.pcie + buffer.out.noc_address + 4096, 6);
  CHECK(os::Mapping::shared(pages.descriptor, pages.file_offset, 4096, kRead)->bytes()[0] ==
        std::byte{6});
  CHECK(load(*Rig::map(*rig.file, buffer.out.mapping_offset, 8192), 4096) == 6);
}

TEST_CASE("tenstorrent model: the DMA engine moves data between a window and pinned memory") {
  const Rig rig(each_chip());
  const os::Mapping ram = pages_of_ram(40);
  const uint64_t bus = rig.pin(ram, 0).out.physical_address;
  SECTION("both ways") {
    constexpr uint32_t kSize = 70'000;
    rig.write(rig.dram, pattern(kSize));
    rig.dma(true, bus + 16, rig.dram, kSize);
    CHECK(std::ranges::equal(ram.bytes().subspan(16, kSize), pattern(kSize)));
    store(*rig.bar2, rig.wormhole ? 0x300 : 0x188, rig.wormhole ? 0x10 : 0x28);
    REQUIRE(rig.bar2->store(rig.wormhole ? 0xCC : 0x190, bytes_of(bus)));
    store(*rig.bar2, rig.wormhole ? 0xDC : 0x1A8, 0xCA);
    rig.dma(false, bus + 16, rig.tensix, kSize);
    CHECK(rig.read(rig.tensix, kSize) == pattern(kSize));
    CHECK(ram.bytes()[0] == std::byte{0xCA});
    rig.expect_only(Harm::kNone);
  }
  SECTION("but not past the pin") {
    rig.dma(true, bus + ram.bytes().size() - 4, rig.dram, 8);
    rig.expect_only(Harm::kDmaOutsidePinnedMemory);
  }
  SECTION("and not nothing") {
    rig.dma(false, bus, rig.dram, 0);
    rig.expect_only(Harm::kBadDmaTransfer);
  }
}

TEST_CASE("tenstorrent model: NIU requests move data") {
  const Rig rig(each_chip());
  rig.write(rig.dram + 0x1000, pattern(8192));
  rig.request(kNiuRead, rig.dram + 0x1000, rig.tensix + 0x4000, 8192);
  CHECK(rig.read(rig.tensix + 0x4000, 8192) == pattern(8192));
  CHECK(rig.read(rig.tensix + kNiu + (rig.wormhole ? 0x420 : 0x820)) == 8192);

  rig.request(kNiuWrite | kAcknowledged, rig.tensix + 0x4000, rig.neighbour + 0x10, 5);
  CHECK(rig.read(rig.neighbour + 0x14) == 5);
  CHECK(rig.read(rig.tensix + kNiu + 0x204) == 1);

  rig.request(kNiuWrite | kByteMask, rig.tensix + 0x4000, rig.neighbour + 0x100, 0b1010);
  CHECK(rig.read(rig.neighbour + 0x100) == 0x0400'0200);

  rig.request(kNiuWrite | kInline, rig.neighbour + kSoftReset, {}, 0, 0x4'7000);
  CHECK(rig.journal().core_releases == 1);
  CHECK(rig.journal().niu_requests == 4);
  rig.expect_only(Harm::kNone);

  rig.request(kNiuWrite | kInline, rig.neighbour + 0x200, {}, 0x0020'0010, 0xAABB'CCDD);
  CHECK(rig.read(rig.neighbour + 0x204) == 0xCCDD);
  rig.expect_only(rig.wormhole ? Harm::kNone : Harm::kUnsafeRequest);
}

TEST_CASE("tenstorrent model: bad NIU requests record their harm") {
  const Rig rig(each_chip());
  SECTION("an empty read") {
    rig.request(kNiuRead, rig.dram, rig.tensix, 0);
    rig.expect_only(Harm::kZeroLengthRequest, true);
  }
  SECTION("an empty write") {
    rig.request(kNiuWrite, rig.tensix, rig.dram, 0);
    rig.expect_only(Harm::kZeroLengthRequest);
  }
  SECTION("more than a packet") {
    rig.request(kNiuRead, rig.dram, rig.tensix, rig.wormhole ? 8193 : 16385);
    rig.expect_only(Harm::kOverlongRequest);
  }
  SECTION("a DRAM read that is aligned only well enough for L1") {
    rig.request(kNiuRead, rig.neighbour + 16, rig.tensix, 64);
    rig.expect_only(Harm::kNone);
    rig.request(kNiuRead, rig.dram + (rig.wormhole ? 16 : 32), rig.tensix, 64);
    rig.expect_only(Harm::kMisalignedRequest);
  }
  SECTION("two registers at once") {
    rig.request(kNiuWrite, rig.tensix, rig.neighbour + kSoftReset, 8);
    rig.expect_only(Harm::kMisalignedRequest);
  }
  SECTION("past the end of L1") {
    rig.request(kNiuWrite, rig.tensix, rig.neighbour + (rig.wormhole ? 0x16'DFF0 : 0x17'FFF0), 17);
    rig.expect_only(Harm::kRequestOutsideMemory);
  }
  SECTION("a header stored somewhere else") {
    rig.write(rig.tensix + kNiu + (rig.wormhole ? 0x418 : 0x818), 1 << 9);
    rig.request(kNiuWrite, rig.tensix, rig.neighbour, 16, 0x10'0000);
    rig.expect_only(Harm::kRequestOutsideMemory);
  }
  SECTION("a link that is not followed") {
    rig.request(kNiuWrite | kLinked, rig.tensix, rig.dram, 16);
    rig.request(kNiuWrite, rig.tensix, rig.neighbour, 16);
    rig.expect_only(Harm::kUnsafeRequest, true);
  }
  SECTION("a request that starts itself") {
    rig.request(kNiuWrite | kInline, rig.tensix + kNiu + (rig.wormhole ? 0x428 : 0x840), {}, 0, 1);
    rig.expect_only(Harm::kUnsafeRequest, true);
  }
}

}  // namespace
}  // namespace devgate::drivers::tenstorrent::model::test
