// A Tenstorrent model alone, called as a client would call its driver.
#pragma once

#include <array>
#include <vector>

#include "drivers/tenstorrent/common/abi.h"
#include "drivers/tenstorrent/model/model.h"
#include "policy/base/cast.h"
#include "proxy/os/mapping.h"
#include "proxy/worker/backend/backends.h"
#include "tests/unit/support/catch.h"

namespace devgate::drivers::tenstorrent::model::test {

inline constexpr uint64_t kMiB = 1 << 20;
inline constexpr uint32_t kAllOnes = 0xFFFF'FFFF;
inline constexpr uint64_t kSoftReset = 0xFFB1'21B0;
inline constexpr uint64_t kNiu = 0xFFB2'0000;

using File = std::unique_ptr<DriverFile>;
using Bytes = std::vector<std::byte>;

struct At {
  uint16_t x = 0;
  uint16_t y = 0;
  uint64_t address = 0;
  uint8_t noc = 0;

  At operator+(uint64_t offset) const { return {x, y, address + offset, noc}; }
};

template <class T>
int error_of(const SysResult<T>& result) {
  return result ? 0 : result.error().value;
}

template <class T>
int call(DriverFile& file, uint32_t request, T&& argument) {
  return error_of(file.ioctl(request, address_of(&argument)));
}

inline uint32_t load(DeviceMapping& mapping, uint64_t offset) {
  uint32_t word = 0;
  REQUIRE(mapping.load(offset, bytes_of(word)));
  return word;
}

inline void store(DeviceMapping& mapping, uint64_t offset, uint32_t word) {
  REQUIRE(mapping.store(offset, bytes_of(word)));
}

inline Bytes pattern(size_t length) {
  Bytes bytes(length);
  for (size_t i = 0; i < length; ++i) bytes[i] = static_cast<std::byte>(1 + i % 251);
  return bytes;
}

inline Chip each_chip() { return GENERATE(Chip::kWormhole, Chip::kBlackhole); }

// A card with one open file, which has mapped a 2 MiB window, BAR0 and BAR2.
struct Rig {
  explicit Rig(Chip chip, ModelFaults faults = {})
      : wormhole(chip == Chip::kWormhole),
        model(make_model(chip, *host, {"0001:c1:02.3", faults})) {
    attach();
  }

  File open() const { return model->open("", kReadWrite).value(); }

  static std::unique_ptr<DeviceMapping> map(DriverFile& from, uint64_t offset, uint64_t length) {
    return from.map({offset, offset + length}, kReadWrite).value();
  }

  static tenstorrent_allocate_tlb allocate(DriverFile& from, uint64_t size = 2 * kMiB) {
    tenstorrent_allocate_tlb allocation{.in = {.size = size}};
    REQUIRE(call(from, TENSTORRENT_IOCTL_ALLOCATE_TLB, allocation) == 0);
    return allocation;
  }

  void attach() {
    for (auto* mapping : {&window, &bar0, &bar2}) mapping->reset();
    file = nullptr;
    file = open();
    tlb = allocate(*file);
    window = map(*file, tlb.out.mmap_offset_uc, 2 * kMiB);
    bar0 = map(*file, kMmapBar0, kBar0Size);
    bar2 = map(*file, kMmapBar2, kBar2Size);
  }

  int configure(const tenstorrent_noc_tlb_config& config) const {
    return call(*file, TENSTORRENT_IOCTL_CONFIGURE_TLB,
                tenstorrent_configure_tlb{.in = {.id = tlb.out.id, .config = config}});
  }

  // Gives the offset of `at` in the window.
  uint64_t aim(At at) const {
    const uint64_t offset = at.address % (2 * kMiB);
    REQUIRE(configure({.addr = at.address - offset, .x_end = at.x, .y_end = at.y, .noc = at.noc}) ==
            0);
    return offset;
  }

  uint32_t read(At at) const { return load(*window, aim(at)); }
  void write(At at, uint32_t word) const { store(*window, aim(at), word); }
  void write(At at, const Bytes& bytes) const { REQUIRE(window->store(aim(at), bytes)); }

  Bytes read(At at, size_t length) const {
    Bytes bytes(length, std::byte{0x55});
    REQUIRE(window->load(aim(at), bytes));
    return bytes;
  }

  // Starts initiator 1 of `tensix`.
  void request(uint32_t control, At target, At back, uint32_t length, uint32_t data = 0) const {
    const At initiator = tensix + kNiu + (wormhole ? 0x400 : 0x800);
    for (const auto& [first, end] : {std::pair{0x0U, target}, std::pair{0xCU, back}}) {
      const auto coordinates = static_cast<uint32_t>(end.y << 6 | end.x);
      const auto high = static_cast<uint32_t>(end.address >> 32);
      write(initiator + first, static_cast<uint32_t>(end.address));
      write(initiator + first + 4, wormhole ? coordinates << 4 | high : high);
      if (!wormhole) write(initiator + first + 8, coordinates);
    }
    write(initiator + 0x1C, control);
    write(initiator + 0x20, length);
    write(initiator + (wormhole ? 0x24 : 0x28), data);
    write(initiator + (wormhole ? 0x28 : 0x40), 1);
  }

  // Channel 0 of the PCIe DMA engine, with the chip's end in the window.
  void dma(bool to_host, uint64_t bus_address, At at, uint32_t size) const {
    const uint64_t on_chip = tlb.out.mmap_offset_uc - kMmapTlbUc + aim(at);
    const uint64_t block = (wormhole ? 0x200 : 0) + (to_host ? 0U : 0x100U);
    const uint64_t size_register = block + (wormhole ? 0x08 : 0x1C);
    const std::array ends{to_host ? on_chip : bus_address, to_host ? bus_address : on_chip};
    store(*bar2, size_register, size);
    REQUIRE(bar2->store(size_register + 4, bytes_of(ends)));
    const uint64_t wormhole_enable = to_host ? 0x0C : 0x2C;
    const uint64_t enable = wormhole ? wormhole_enable : block;
    store(*bar2, enable, 1);
    store(*bar2, enable + 4, wormhole ? 0 : 1);
  }

  tenstorrent_pin_pages pin(const os::Mapping& pages, uint32_t flags) const {
    tenstorrent_pin_pages pinned{.in = {16, flags, pages.address(), pages.bytes().size()}};
    REQUIRE(call(*file, TENSTORRENT_IOCTL_PIN_PAGES, pinned) == 0);
    return pinned;
  }

  // The result that the driver reports.
  uint32_t reset(uint32_t kind) const {
    tenstorrent_reset_device argument{.in = {8, kind}};
    REQUIRE(call(*file, TENSTORRENT_IOCTL_RESET_DEVICE, argument) == 0);
    return argument.out.result;
  }

  void reset_chip() {
    REQUIRE(reset(TENSTORRENT_RESET_DEVICE_ASIC_RESET) == 0);
    REQUIRE(reset(TENSTORRENT_RESET_DEVICE_POST_RESET) == 0);
    attach();
  }

  void hang() const {
    write(tensix, kHangingProgram);
    write(tensix + kSoftReset, 0x4'7000);
  }

  // Sends a message as tt-umd does. Gives its result, or all ones if it is unknown.
  uint32_t message(uint32_t code, uint32_t argument = 0) const {
    if (wormhole) {
      store(*bar0, 0x1FF3'006C, argument);
      store(*bar0, 0x1FF3'0074, 0xAA00 | code);
      store(*bar0, 0x1FF3'0100, 1 << 16);
      return load(*bar0, 0x1FF3'0074) == code ? load(*bar0, 0x1FF3'006C) : kAllOnes;
    }
    const At queue = arc + read(arc + read(arc + 0x8003'042C)) + 3 * 288ULL;
    const uint32_t sent = read(queue);
    const At slot = queue + 32 + 32ULL * (sent % 4);
    write(slot, code);
    write(slot + 4, argument);
    write(queue, (sent + 1) % 8);
    write(arc + 0x8003'0100, 1 << 16);
    write(queue + 4, read(queue + 0x14));
    return read(slot + 128) == 0 ? read(slot + 132) : kAllOnes;
  }

  uint32_t telemetry(uint32_t tag) const {
    const At table = arc + read(arc + (wormhole ? 0x8003'01D0 : 0x8003'0434));
    const At values = arc + read(arc + (wormhole ? 0x8003'01D4 : 0x8003'0430));
    for (uint64_t i = 0; i < read(table + 4); ++i) {
      const uint32_t entry = read(table + 8 + 4 * i);
      if ((entry & 0xFFFF) == tag) return read(values + 4ULL * (entry >> 16));
    }
    return kAllOnes;
  }

  Journal journal() const { return journal_of(*model); }

  void expect_only(Harm harm, bool hung = false) const {
    CHECK(journal().last_harm == harm);
    CHECK(journal().harm_count == journal().count_of(harm));
    CHECK((journal().hung != 0) == hung);
  }

  bool wormhole;
  At tensix = wormhole ? At{18, 18} : At{1, 2};
  At neighbour = wormhole ? At{19, 18} : At{2, 2};
  At dram = wormhole ? At{0, 0} : At{17, 12};
  At arc = wormhole ? At{0, 10, 0x8'0000'0000} : At{8, 0};
  At pcie = wormhole ? At{0, 3} : At{19, 24};
  At ethernet = wormhole ? At{9, 0} : At{20, 25};
  std::unique_ptr<ModelHost> host = backend::make_model_host();
  std::unique_ptr<Backend> model;
  File file;
  tenstorrent_allocate_tlb tlb{};
  std::unique_ptr<DeviceMapping> window;
  std::unique_ptr<DeviceMapping> bar0;
  std::unique_ptr<DeviceMapping> bar2;
};

inline os::Mapping pages_of_ram(uint64_t count) {
  return os::Mapping::anonymous(count * kPageSize, kReadWrite).value();
}

}  // namespace devgate::drivers::tenstorrent::model::test
