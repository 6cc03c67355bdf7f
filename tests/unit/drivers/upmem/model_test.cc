#include "drivers/upmem/model/model.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <random>
#include <vector>

#include "drivers/upmem/common/abi.h"
#include "drivers/upmem/model/programs.h"
#include "policy/base/cast.h"
#include "proxy/worker/backend/backends.h"
#include "tests/unit/support/catch.h"

namespace devgate::drivers::upmem::model {
namespace {

constexpr uint32_t kMiB = 1 << 20;
constexpr uint64_t kSoftReset = 0x01FF'0000'0000'FF08;
constexpr uint64_t kIdentity = 0x01FF'0000'0000'0000;
constexpr uint64_t kPlain = 0x1100'0000'0000'0000;
constexpr uint64_t kAddressing = 0x1100'0000'0000'0002;
constexpr uint64_t kInjecting = 0x1100'0000'0002'003F;
constexpr uint64_t kDmaControl = 0x1100'0000'02FF'003F;
constexpr uint64_t kBoot = 0x3398'2000'00E3'7D00;
constexpr uint64_t kClearRun = 0x3398'2000'00E3'7C00;
constexpr uint64_t kReadRun = 0x3398'3000'0063'7C00;
constexpr uint64_t kGarbage = 0xA5A5'A5A5'A5A5'A5A5;

using Words = std::vector<uint64_t>;

template <class T>
int error_of(const SysResult<T>& result) {
  return result ? 0 : result.error().value;
}

constexpr uint64_t dma_frame(uint64_t number, uint64_t value) {
  return 0x33A7'2060'6060'6060 | number >> 4 | (number & 15) << 8 | value >> 4 << 16 |
         (value & 15) << 24;
}

// Talks to control interface 0, unless told otherwise.
struct Bench {
  explicit Bench(Chip chip = Chip::kV1A, const ModelSettings& settings = {})
      : backend(make_model(chip, *host, settings)) {
    reopen();
  }

  void reopen() {
    file.reset();
    file = backend->open("", kReadWrite).value();
  }

  template <class T>
  void call(uint32_t request, T&& argument) const {
    REQUIRE(file->ioctl(request, address_of(&argument)));
  }

  uint64_t send(uint64_t word, size_t ci = 0) const {
    Commands words{};
    words.at(ci) = word;
    call(DPU_RANK_IOCTL_COMMIT_COMMANDS, words);
    call(DPU_RANK_IOCTL_UPDATE_COMMANDS, words);
    return words.at(ci);
  }

  uint32_t run(uint64_t structure, uint64_t frame, size_t ci = 0) const {
    send(structure, ci);
    return low_word(send(frame, ci));
  }

  uint32_t set(uint8_t opcode, size_t ci = 0) const {
    return run(kPlain, 0x3300'0000'0002'FF00U | opcode, ci);
  }
  uint32_t get(uint8_t opcode) const { return run(kPlain, 0x3300'0000'0000'0200U | opcode); }
  uint32_t select_all(size_t ci = 0) const { return set(0x08, ci); }
  uint32_t select(uint64_t dpu) const { return run(kAddressing, 0x3300'0000'02FF'000A | dpu << 8); }
  uint32_t run_bit(uint64_t operation, uint8_t bit) const {
    return run(kInjecting, operation | std::rotl(bit, 4));
  }
  void load(uint64_t program) const { run(0x1100'0002'4700'00FF, 0x3300'0000'0000'0000 | program); }

  void give_mram_to_host(uint8_t cis = 0xFF) const {
    for (size_t ci = 0; ci < kCis; ++ci) {
      select_all(ci);
      const uint64_t side = (cis >> ci & 1) != 0 ? 0 : 1;
      for (const uint64_t number : {0x80U, 0x82U, 0x84U}) {
        run(kDmaControl, dma_frame(number, side), ci);
      }
    }
  }

  void broadcast(uint32_t offset, const Words& data) const {
    dpu_transfer_mram transfer{.offset_in_mram = offset, .size = low_word(data.size() * 8)};
    transfer.ptr.fill(address_of(data.data()));
    call(DPU_RANK_IOCTL_WRITE_TO_RANK, transfer);
  }

  Words move(uint32_t request, size_t slot, uint32_t offset, Words data) const {
    dpu_transfer_mram transfer{.offset_in_mram = offset, .size = low_word(data.size() * 8)};
    transfer.ptr.at(slot) = address_of(data.data());
    call(request, transfer);
    return data;
  }

  Words read(size_t slot, uint32_t offset, size_t words = 1) const {
    return move(DPU_RANK_IOCTL_READ_FROM_RANK, slot, offset, Words(words, ~uint64_t{0}));
  }

  Journal journal() const { return journal_of(*backend); }

  std::unique_ptr<ModelHost> host = backend::make_model_host();
  std::unique_ptr<Backend> backend;
  std::unique_ptr<DriverFile> file;
};

TEST_CASE("a UPMEM rank has one owner unless debug mode is on") {
  Bench bench;
  CHECK(error_of(bench.backend->open("", kReadWrite)) == EINVAL);
  REQUIRE(bench.file->ioctl(DPU_RANK_IOCTL_DEBUG_MODE, 1));
  CHECK(bench.journal().last_harm == Harm::kDebugMode);
  CHECK(bench.backend->open("", kReadWrite));
  bench.reopen();
  CHECK(error_of(bench.backend->open("", kReadWrite)) == EINVAL);
}

TEST_CASE("the UPMEM driver refuses unknown requests and null arguments and mappings") {
  const Bench bench;
  CHECK(error_of(bench.file->ioctl(0x4008'6406, 0)) == EINVAL);
  for (const uint32_t request :
       {DPU_RANK_IOCTL_WRITE_TO_RANK, DPU_RANK_IOCTL_READ_FROM_RANK, DPU_RANK_IOCTL_COMMIT_COMMANDS,
        DPU_RANK_IOCTL_UPDATE_COMMANDS, DPU_RANK_IOCTL_SLICE_INFO}) {
    CHECK(error_of(bench.file->ioctl(request, 0)) == EFAULT);
  }
  CHECK(error_of(bench.file->pages({0, kPageSize}, kReadWrite)) == EINVAL);
}

TEST_CASE("each UPMEM control interface alternates its colour from a soft reset on") {
  const Bench bench(Chip::kV1B);
  CHECK(bench.send(kIdentity) == 0x0000'00FF'0000'0044);
  CHECK(bench.send(0) == 0x0000'00FF'0000'0044);
  CHECK(bench.send(kIdentity, 1) == 0x0000'00FF'0000'0044);
  CHECK(bench.send(kIdentity) == 0x00FF'00FF'0000'0044);
  CHECK(bench.send(kSoftReset, 1) == 0);
  CHECK(bench.send(0x0100'0000'0000'0000, 1) == 0x0000'00FF'0F88'4422);
  CHECK(bench.journal().harm_count == 0);
}

TEST_CASE("a UPMEM control interface can miss words") {
  const Bench bench;
  const uint64_t before = bench.send(kPlain);
  ignore_words(*bench.backend, 0, 1);
  CHECK(bench.send(kIdentity) == before);
  CHECK(bench.send(kIdentity) == 0x00FF'00FF'0000'0004);
}

TEST_CASE("a UPMEM rank whose reset fails stops answering") {
  const Bench bench(Chip::kV1A, {.pci_address = "", .faults = {.reset_fails = true}});
  CHECK(bench.send(kIdentity) != 0);
  bench.send(kSoftReset);
  CHECK(bench.send(kIdentity, 3) == 0);
}

TEST_CASE("a soft reset keeps the UPMEM structure and returns every DPU to group 0") {
  const Bench bench;
  CHECK(bench.select(2) == 0x04);
  bench.send(0x3300'0000'02FF'010C);
  CHECK(low_word(bench.send(0x3300'0000'02FF'0109)) == 0x04);
  CHECK(low_word(bench.send(0x3300'0000'02FF'0009)) == 0xFB);
  bench.send(kSoftReset);
  CHECK(low_word(bench.send(0x3300'0000'02FF'0009)) == 0xFF);
  CHECK(bench.journal().harm_count == 0);
}

TEST_CASE("UPMEM memories belong to one DPU and outlast their owner") {
  Bench bench;
  bench.give_mram_to_host();
  bench.broadcast(8, {7});
  bench.select(3);
  bench.run(0x1100'9945'1004'03FF, 0x33E0'7E00'DEAD'BEEF);  // word 0x1234
  bench.run(0x1100'9945'F00F'03FF, 0x33E0'7FC0'0000'0009);  // the last
  bench.run(0x1100'0002'470F'00FF, 0x33FF'6655'4433'2211);
  bench.reopen();
  CHECK(bench.journal().resets == 1);
  bench.select(3);
  CHECK(bench.run(kInjecting, 0x3399'4410'0463'700D) == 0xDEAD'BEEF);
  CHECK(bench.run(kInjecting, 0x3399'44F0'0F63'70CF) == 9);
  CHECK(bench.run(0x1100'0000'0000'0003, 0x3300'0000'0245'0FFF) == 0x66);
  bench.select(2);
  CHECK(bench.run(kInjecting, 0x3399'4410'0463'700D) == 0);
  CHECK(bench.read(63, 0, 3) == Words{0, 7, 0});
  CHECK(bench.journal().harm_count == 0);
}

TEST_CASE("sparse UPMEM MRAM reads as plain memory does") {
  constexpr uint32_t kStart = 2 * kMiB - 1024;  // across a seam between chunks
  const Bench bench;
  bench.give_mram_to_host(0x01);
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp): repeatable
  Words expected(256);
  for (int step = 0; step < 2000; ++step) {
    const uint32_t first = low_word(random() % expected.size());
    const Words data(1 + random() % (expected.size() - first), step % 3 == 0 ? random() : 0);
    bench.move(DPU_RANK_IOCTL_WRITE_TO_RANK, 0, kStart + first * 8, data);
    std::ranges::copy(data, expected.begin() + first);
    REQUIRE(bench.read(0, kStart, expected.size()) == expected);
    if (step % 10 == 9) {
      expected.assign(expected.size(), 0);
      bench.move(DPU_RANK_IOCTL_WRITE_TO_RANK, 0, kStart, expected);
    }
  }
  CHECK(bench.journal().harm_count == 0);
}

TEST_CASE("zeros take no UPMEM MRAM") {
  const Bench bench;
  bench.give_mram_to_host();
  bench.broadcast(kMiB - 8, {1, 2});
  CHECK(bench.journal().mram_chunks == kSlots);
  const Words zeros(kMiB / 8);
  for (uint32_t offset = 0; offset < 64 * kMiB; offset += kMiB) bench.broadcast(offset, zeros);
  CHECK(bench.read(5, kMiB - 8, 2) == Words{0, 0});
  CHECK(bench.journal().mram_chunks == 0);
  CHECK(bench.journal().harm_count == 0);
}

TEST_CASE("only the mux shields the other lanes of a UPMEM row") {
  const Bench bench;
  bench.give_mram_to_host();
  bench.broadcast(0, {1});
  bench.give_mram_to_host(0x03);
  bench.move(DPU_RANK_IOCTL_WRITE_TO_RANK, slot_of(0, 4), 0, {2});
  CHECK(bench.journal().count_of(Harm::kNullLaneWritten) == 1);
  CHECK(bench.read(slot_of(0, 4), 0) == Words{2});
  CHECK(bench.read(slot_of(1, 4), 0) == Words{kGarbage});
  CHECK(bench.read(slot_of(1, 5), 0) == Words{1});

  bench.broadcast(0, {3});
  CHECK(bench.read(slot_of(2, 4), 0) == Words{kGarbage});
  bench.give_mram_to_host();
  CHECK(bench.read(slot_of(2, 4), 0) == Words{1});
  CHECK(bench.journal().harm_count == 1);
}

TEST_CASE("the UPMEM driver lets harmful transfers through") {
  struct Case {
    uint32_t offset, size, misalignment;
    Harm harm;
  };
  Words data(4);
  for (const Case& each : {Case{64 * kMiB - 8, 8, 0, Harm::kNone},
                           {64 * kMiB - 8, 16, 0, Harm::kMramOutOfRange},
                           {0xFFFF'FFF8, 16, 0, Harm::kMramOutOfRange},
                           {0xFFFF'FFF8, 0, 0, Harm::kNone},
                           {4, 8, 0, Harm::kUnalignedRange},
                           {0, 12, 0, Harm::kUnalignedRange},
                           {0, 8, 4, Harm::kUnalignedPointer}}) {
    for (const uint32_t request : {DPU_RANK_IOCTL_WRITE_TO_RANK, DPU_RANK_IOCTL_READ_FROM_RANK}) {
      CAPTURE(each.offset, each.size, request);
      const Bench bench;
      bench.give_mram_to_host(0x01);
      dpu_transfer_mram transfer{.offset_in_mram = each.offset, .size = each.size};
      transfer.ptr[0] = address_of(data.data()) + each.misalignment;
      bench.call(request, transfer);
      CHECK(bench.journal().last_harm == each.harm);
    }
  }
}

TEST_CASE("a UPMEM word harms the chips that it does not suit") {
  struct Case {
    uint64_t structure, word;
    Harm harm;
    bool harms_v1a = true;
    bool harms_v1b = true;
  };
  const std::vector<Case> cases = {
      {0, 0x3300'0000'0002'FF08, Harm::kFrameWithoutStructure},
      {kAddressing, 0x3300'0000'0002'FF08, Harm::kUnknownCommand},
      {kPlain, 0x3300'0100'0002'FF08, Harm::kUnknownCommand},
      {0, 0x2200'0000'0000'0000, Harm::kUnknownCommand},
      {kAddressing, 0x3300'0000'02FF'080A, Harm::kIdOutOfRange},
      {kAddressing, 0x3300'0000'02FF'0809, Harm::kIdOutOfRange},
      {kAddressing, 0x3300'0000'02FF'080C, Harm::kIdOutOfRange},
      {0x1100'0002'FF00'00BF, 0x33A4'0000'0000'0005, Harm::kIdOutOfRange},
      {kInjecting, kBoot | 0x04, Harm::kThreadOutOfRange},
      {kInjecting, kBoot | 0x01, Harm::kThreadOutOfRange, false},
      {0x1100'0002'4710'00FF, 0x3300'0000'0000'0001, Harm::kIramOutOfRange},
      {0x1100'0000'0000'0003, 0x3300'0000'0240'0F80, Harm::kIramOutOfRange, false},
      {0x1100'9944'0010'03FF, 0x3360'7C00'DEAD'BEEF, Harm::kWramOutOfRange},
      {kInjecting, 0x3399'44F0'0F63'70CF, Harm::kWramOutOfRange, false},
      {0, 0xFF80'0000'0000'0001, Harm::kMicrocontrollerWord},
      {0, 0x01FF'0000'0000'FF03, Harm::kClock},
      {0, 0x01FF'0000'00FF'0006, Harm::kThermal},
      {0, 0x01FF'0000'00FF'FF02, Harm::kCarousel},
      {kAddressing, 0x3300'0000'02FF'0105, Harm::kCarousel},
      {0, 0x0100'E4E4'E4E4'00FF, Harm::kBitOrder},
      {kDmaControl, dma_frame(0x10, 0x1B), Harm::kBitOrder},
      {0x1100'0000'0000'000A, 0x3300'02FF'FF91'0090, Harm::kRepair},
      {kDmaControl, 0x33A7'4060'6660'6560, Harm::kRepair},
      {kDmaControl, dma_frame(0x83, 0), Harm::kDramTiming},
      {kDmaControl, dma_frame(0xFC, 0x36), Harm::kDramTiming, false},
      {kDmaControl, dma_frame(0xFC, 0x3E), Harm::kDramTiming, true, false},
      {kDmaControl, dma_frame(0x90, 1), Harm::kDramTiming, true, false},
  };
  for (const Case& each : cases) {
    for (const Chip chip : {Chip::kV1A, Chip::kV1B}) {
      CAPTURE(each.structure, each.word, chip);
      const Bench bench(chip);
      bench.run(each.structure, each.word);
      const bool harms = chip == Chip::kV1A ? each.harms_v1a : each.harms_v1b;
      CHECK(bench.journal().last_harm == (harms ? each.harm : Harm::kNone));
    }
  }
}

TEST_CASE("a UPMEM thread ends at once unless its program is endless") {
  Bench bench;
  bench.select(1);
  bench.load(kEndlessProgram);
  bench.select_all();
  bench.run_bit(kBoot, 17);
  bench.run_bit(kBoot, 40);  // a notify bit
  bench.reopen();
  bench.select_all();
  CHECK(bench.get(0x84) == 0x02);
  CHECK(bench.run_bit(kReadRun, 40) == 0xFF);
  CHECK(bench.run_bit(kClearRun, 17) == 0x02);
  CHECK(bench.get(0x84) == 0);
}

TEST_CASE("a UPMEM fault names its kind and thread and stops the last close from resetting") {
  struct Case {
    uint64_t program;
    uint8_t read_thread, read_mask;
  };
  for (const Case& each : {Case{kBreakpointProgram, 0x12, 0xB0},
                           {kDmaFaultProgram, 0x11, 0x82},
                           {kMemoryFaultProgram, 0x13, 0xF4}}) {
    Bench bench;
    bench.select(5);
    bench.load(each.program);
    bench.run_bit(kBoot, 9);
    bench.reopen();
    CHECK(bench.journal().resets == 0);
    bench.select(5);
    CHECK(bench.get(0x80) == 0x20);
    CHECK(bench.get(0x84) == 0x20);
    CHECK(bench.get(each.read_thread) == 9);
    for (const uint8_t kind : std::array<uint8_t, 3>{0xB0, 0x82, 0xF4}) {
      CHECK(bench.get(kind) == (kind == each.read_mask ? 0x20U : 0U));
    }
    bench.set(0xB2);
    bench.set(0x86);
    CHECK(bench.get(0x80) == 0);
    CHECK(bench.get(0x84) == 0);
  }
}

TEST_CASE("a UPMEM debugger drains the threads one step at a time") {
  const Bench bench;
  bench.select(0);
  bench.load(kEndlessProgram);
  bench.run_bit(kBoot, 0);
  bench.run_bit(kBoot, 1);
  bench.run(kInjecting, 0x339E'2000'00F3'7E00);
  bench.set(0x87);
  CHECK(bench.get(0x84) == 1);
  bench.set(0x87);
  CHECK(bench.get(0x84) == 0);
}

TEST_CASE("the UPMEM driver's last close skips the chips that have no enabled DPU") {
  Bench bench;
  SliceInfo slices{};
  slices[1].enabled_dpus = 1;
  bench.call(DPU_RANK_IOCTL_SLICE_INFO, slices);
  const uint64_t before = bench.send(kIdentity, 0);
  bench.send(kIdentity, 1);
  bench.reopen();
  CHECK(bench.send(0, 0) == before);
  CHECK(bench.send(0, 1) == 0);
}

}  // namespace
}  // namespace devgate::drivers::upmem::model
