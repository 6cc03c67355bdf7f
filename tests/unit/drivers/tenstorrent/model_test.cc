// The Tenstorrent model's driver: its files, windows, resets and locks.
#include <future>
#include <thread>

#include "proxy/worker/gate/interruptible.h"
#include "tests/unit/drivers/tenstorrent/model_rig.h"

namespace devgate::drivers::tenstorrent::model::test {
namespace {

// The lock's value, or the negated error.
int lock(DriverFile& file, uint32_t operation, uint8_t index = 5) {
  tenstorrent_lock_ctl argument{.in = {4, operation, index}};
  const int error = call(file, TENSTORRENT_IOCTL_LOCK_CTL, argument);
  return error != 0 ? -error : argument.out.value;
}

TEST_CASE("tenstorrent model: the caller's output size is zeroed and then filled") {
  const Rig rig(Chip::kBlackhole);
  std::array<uint32_t, 12> words{};
  const auto ask = [&](uint32_t request, uint32_t first_word) {
    words.fill(kAllOnes);
    words[0] = first_word;
    return call(*rig.file, request, words);
  };
  REQUIRE(ask(TENSTORRENT_IOCTL_GET_DEVICE_INFO, 28) == 0);
  CHECK(words == std::array<uint32_t, 12>{28, 20, 0xB140'1E52, 0x0040'1E52, 0x001C'C113, 1, 0, 0,
                                          kAllOnes, kAllOnes, kAllOnes, kAllOnes});
  REQUIRE(ask(TENSTORRENT_IOCTL_GET_DRIVER_INFO, 8) == 0);
  CHECK((words[1] == 12 && words[2] == 2 && words[3] == kAllOnes));
  REQUIRE(ask(TENSTORRENT_IOCTL_GET_DRIVER_INFO, 0) == 0);
  CHECK(words[1] == kAllOnes);
  REQUIRE(ask(TENSTORRENT_IOCTL_QUERY_MAPPINGS, 1) == 0);
  CHECK((words[2] == 1 && words[6] == kBar0Size && words[8] == kAllOnes));
  CHECK(ask(TENSTORRENT_IOCTL_QUERY_MAPPINGS, kAllOnes) == EFAULT);
  CHECK(ask(TENSTORRENT_IOCTL_GET_HARVESTING, 0) == EINVAL);
  CHECK(ask(TENSTORRENT_IOCTL_FREE_DMA_BUF, 0) == EINVAL);
  CHECK(ask(0xFA11, 0) == EINVAL);
  CHECK(error_of(rig.file->ioctl(TENSTORRENT_IOCTL_GET_DEVICE_INFO, 0)) == EFAULT);
}

TEST_CASE("tenstorrent model: windows come from pools and belong to one file") {
  Rig rig(each_chip());
  const File other = rig.open();
  const uint64_t offset = rig.tlb.out.mmap_offset_wc;
  const tenstorrent_free_tlb mine{.in = {rig.tlb.out.id}};

  tenstorrent_allocate_tlb largest{.in = {.size = (rig.wormhole ? 16 : 4096) * kMiB}};
  int count = 0;
  while (call(*other, TENSTORRENT_IOCTL_ALLOCATE_TLB, largest) == 0) ++count;
  CHECK(count == (rig.wormhole ? 19 : 8));
  CHECK(largest.out.mmap_offset_uc == (rig.wormhole ? 0x60'1D00'0000 : 0x67'2000'0000));
  CHECK(call(*other, TENSTORRENT_IOCTL_ALLOCATE_TLB, largest) == ENOMEM);
  CHECK(call(*other, TENSTORRENT_IOCTL_ALLOCATE_TLB, tenstorrent_allocate_tlb{.in = {4096}}) ==
        EINVAL);

  CHECK(error_of(other->map({offset, offset + 4096}, kRead)) == EPERM);
  CHECK(error_of(rig.file->map({offset + 4096, offset + 8192}, kRead)) == EINVAL);
  CHECK(error_of(rig.file->map({offset, offset + 3 * kMiB}, kRead)) == EINVAL);
  CHECK(error_of(rig.file->map({kMmapBar2, kMmapBar2 + 2 * kMiB}, kRead)) == EINVAL);
  CHECK(rig.configure({.addr = 4096}) == EINVAL);
  CHECK(rig.configure({.addr = 1ULL << 36}) == (rig.wormhole ? EINVAL : 0));

  uint32_t word = 0;
  CHECK(error_of(rig.window->load(2 * kMiB - 2, bytes_of(word))) == EFAULT);
  CHECK(error_of(rig.file->map({0, 4096}, kRead).value()->store(0, bytes_of(word))) == EFAULT);

  CHECK(call(*other, TENSTORRENT_IOCTL_FREE_TLB, mine) == EPERM);
  CHECK(call(*rig.file, TENSTORRENT_IOCTL_FREE_TLB, mine) == EBUSY);
  rig.window = nullptr;
  CHECK(call(*rig.file, TENSTORRENT_IOCTL_FREE_TLB, mine) == 0);
}

TEST_CASE("tenstorrent model: the next owner finds a window's aim and memory as they were left") {
  Rig rig(each_chip());
  rig.write(rig.dram + 64, 7);
  rig.attach();
  CHECK(load(*rig.window, 64) == 7);
  rig.reset_chip();
  CHECK(rig.read(rig.dram + 64) == 7);
}

TEST_CASE("tenstorrent model: what each kind of reset takes away") {
  const uint32_t kind = GENERATE(0U, 1U, 2U, 3U, 4U, 5U);
  CAPTURE(kind);
  const Rig rig(Chip::kBlackhole);
  const File other = rig.open();
  const uint32_t others_window = Rig::allocate(*other).out.id;
  rig.aim(rig.dram);
  REQUIRE(rig.reset(kind) == 0);
  uint32_t word = 0;
  CHECK(error_of(rig.window->load(0, bytes_of(word))) == (kind >= 1 ? EFAULT : 0));
  CHECK(lock(*other, TENSTORRENT_LOCK_CTL_TEST) == (kind >= 2 ? -ENODEV : 0));
  CHECK(error_of(other->map({0, 4096}, kRead)) == (kind >= 2 ? ENODEV : 0));
  CHECK(lock(*rig.file, TENSTORRENT_LOCK_CTL_TEST) == (kind >= 3 ? -ENODEV : 0));
  CHECK(rig.reset(TENSTORRENT_RESET_DEVICE_POST_RESET) == (kind == 3 ? 1 : 0));
  CHECK((Rig::allocate(*rig.file).out.id == others_window) == (kind >= 2));
}

TEST_CASE("tenstorrent model: an exported window outlives its file and blocks resets") {
  const Rig rig(Chip::kWormhole);
  File other = rig.open();
  tenstorrent_export_tlb_dmabuf exported{.argsz = 32, .tlb_id = Rig::allocate(*other).out.id};
  CHECK(call(*rig.file, TENSTORRENT_IOCTL_EXPORT_TLB_DMABUF, exported) == EPERM);
  REQUIRE(call(*other, TENSTORRENT_IOCTL_EXPORT_TLB_DMABUF, exported) == 0);
  File dma_buf = other->take_descriptor(exported.fd).value();
  other = nullptr;
  CHECK(Rig::allocate(*rig.file).out.id != exported.tlb_id);
  CHECK(call(*rig.file, TENSTORRENT_IOCTL_RESET_DEVICE, tenstorrent_reset_device{.in = {8, 4}}) ==
        EBUSY);
  dma_buf = nullptr;
  CHECK(Rig::allocate(*rig.file).out.id == exported.tlb_id);
}

TEST_CASE("tenstorrent model: only another card of the same chip is a peer") {
  const Rig rig(Chip::kWormhole);
  const auto map_peer = [&](int number, uint32_t length = 4096) {
    return call(*rig.file, TENSTORRENT_IOCTL_MAP_PEER_BAR,
                tenstorrent_map_peer_bar{.in = {static_cast<uint32_t>(number), 2, 0, length}});
  };
  const Rig twin(Chip::kWormhole);
  CHECK(map_peer(-1) == EBADF);
  CHECK(map_peer(rig.open()->number()) == EINVAL);
  CHECK(map_peer(Rig(Chip::kBlackhole).file->number()) == EINVAL);
  CHECK(map_peer(twin.file->number(), 2 * kMiB) == EINVAL);
  CHECK(map_peer(twin.file->number()) == 0);
  rig.expect_only(Harm::kPeerBar);
}

TEST_CASE(
    "tenstorrent model: the cleanup write waits for the last mapping and precedes unpinning") {
  const Rig rig(each_chip());
  const os::Mapping ram = pages_of_ram(1);
  File other = rig.open();
  tenstorrent_pin_pages pinned{.in = {16, TENSTORRENT_PIN_PAGES_NOC_DMA, ram.address(), kPageSize}};
  REQUIRE(call(*other, TENSTORRENT_IOCTL_PIN_PAGES, pinned) == 0);
  tenstorrent_set_noc_cleanup cleanup{.argsz = 32,
                                      .enabled = 1,
                                      .x = 65,
                                      .y = static_cast<uint8_t>(rig.pcie.y),
                                      .addr = pinned.out.noc_address,
                                      .data = 42};
  CHECK(call(*other, TENSTORRENT_IOCTL_SET_NOC_CLEANUP, cleanup) == EINVAL);
  cleanup.x = static_cast<uint8_t>(rig.pcie.x);
  REQUIRE(call(*other, TENSTORRENT_IOCTL_SET_NOC_CLEANUP, cleanup) == 0);
  auto mapping = Rig::map(*other, kMmapBar2, kPageSize);
  other = nullptr;
  CHECK(ram.bytes()[0] == std::byte{0});
  mapping = nullptr;
  CHECK(ram.bytes()[0] == std::byte{42});
  CHECK(rig.read(rig.pcie + pinned.out.noc_address) == kAllOnes);
}

TEST_CASE("tenstorrent model: locks") {
  const Rig rig(Chip::kWormhole);
  File holder = rig.open();
  REQUIRE(lock(*holder, TENSTORRENT_LOCK_CTL_ACQUIRE) == 1);
  const auto start_waiting = [&](DriverFile& file) {
    const uint64_t before = rig.journal().ioctls;
    auto waiter = std::async(std::launch::async,
                             [&file] { return lock(file, TENSTORRENT_LOCK_CTL_ACQUIRE_BLOCKING); });
    while (rig.journal().ioctls == before) std::this_thread::yield();
    return waiter;
  };
  SECTION("have one holder") {
    CHECK(lock(*rig.file, TENSTORRENT_LOCK_CTL_ACQUIRE) == 0);
    CHECK(lock(*rig.file, TENSTORRENT_LOCK_CTL_RELEASE) == 0);
    CHECK(lock(*rig.file, TENSTORRENT_LOCK_CTL_TEST) == 2);
    CHECK(lock(*holder, TENSTORRENT_LOCK_CTL_TEST) == 3);
    CHECK(lock(*holder, TENSTORRENT_LOCK_CTL_RELEASE) == 1);
    CHECK(lock(*holder, TENSTORRENT_LOCK_CTL_TEST, 64) == -EINVAL);
  }
  SECTION("pass to a waiter when the holder closes") {
    auto waiter = start_waiting(*rig.file);
    holder = nullptr;
    CHECK(waiter.get() == 1);
  }
  SECTION("send a waiter away at a reset") {
    auto waiter = start_waiting(*holder);
    rig.reset(TENSTORRENT_RESET_DEVICE_ASIC_RESET);
    CHECK(waiter.get() == -ENODEV);
  }
  SECTION("let the gate interrupt a waiter") {
    const auto wait = [&] { return lock(*rig.file, TENSTORRENT_LOCK_CTL_ACQUIRE_BLOCKING); };
    CHECK(gate::run_interruptibly(wait, [] { return true; }).value() == -EINTR);
  }
}

TEST_CASE("tenstorrent model: sysfs agrees with the driver") {
  CHECK(sysfs_of(Chip::kWormhole).function.at("revision") == "0x01\n");
  CHECK(sysfs_of(Chip::kBlackhole).node.at("tt_fw_bundle_ver") == "19.6.0.0\n");
  CHECK(sysfs_of(Chip::kBlackhole).module.at("version") == "2.10.0\n");
}

}  // namespace
}  // namespace devgate::drivers::tenstorrent::model::test
