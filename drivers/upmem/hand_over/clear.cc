#include "drivers/upmem/hand_over/clear.h"

#include <fmt/core.h>

#include "drivers/upmem/guard/result.h"
#include "drivers/upmem/hand_over/set_up.h"

namespace devgate::drivers::upmem {
namespace {

using namespace guard;
using namespace hand_over;

constexpr uint64_t kAllDpus = 0xFF;

uint64_t scatter(uint64_t value, std::span<const int> bits) {
  uint64_t word = 0;
  for (int place = 0; const int bit : bits) word |= ((value >> place++) & 1) << bit;
  return word;
}

// The DPUs are halted first, or a running thread could boot one that was just stopped.
Result<> stop_threads(const ChipSpec& chip, Rank& rank) {
  TRY(rank.send({kClearDebugReplace, kHalt}));
  for (uint32_t bit = 0; bit < chip.threads + chip.notify_bits; ++bit) {
    TRY(rank.send({kClearRunBit.with(std::rotl(static_cast<uint8_t>(bit), 4))}));
  }
  TRY(rank.send({kClearPoison, kClearBreakpoint, kTakeDmaFault, kTakeMemoryFault, kClearFault,
                 kReadRunning}));
  return rank.expect(kAllDpus, 0, "a DPU is still running");
}

Result<> clear_wram_and_iram(const ChipSpec& chip, Rank& rank) {
  for (uint64_t word = 0; word < chip.wram_words; ++word) {
    TRY(rank.send(
        {{kWriteWram.structure | scatter(word >> kWramBitsInFrame.size(), kWramBitsInStructure),
          kWriteWram.frame | scatter(word, kWramBitsInFrame)}}));
    TRY(rank.expect(kAllDpus, kAllDpus, "a DPU did not take a write to its WRAM"));
  }
  for (uint64_t index = 0; index < chip.iram_instructions; ++index) {
    TRY(rank.send({{kWriteIram.structure | ((index >> 8) << 16),
                    kWriteIram.frame | ((index & 0xFF) << 48)}}));
    TRY(rank.expect(kAllDpus, kAllDpus, "a DPU did not take a write to its IRAM"));
  }
  return {};
}

Result<> give_mram_to_host(Rank& rank) {
  constexpr uint64_t kReadBackSelector = 0xFF;
  constexpr uint64_t kMuxBits = 0x7B;
  for (const uint64_t dma_register : {0x80U, 0x81U, 0x82U, 0x84U})
    TRY(rank.send({write_dma_register(dma_register, 0)}));
  TRY(rank.send({kFlushDma, write_dma_register(kReadBackSelector, 2), kFlushDma}));
  for (uint64_t dpu = 0; dpu < kDpusPerCi; ++dpu) {
    Result<> switched;
    int tries = 0;
    do {
      TRY(rank.send({kSelectDpu.with(dpu << 8), kReadDmaControl}));
      switched = rank.expect(kMuxBits, 0, "a DPU did not give up its MRAM");
    } while (!switched && ++tries < kMaxPolls);
    TRY(switched);
  }
  return {};
}

Result<> fill_mram(Rank& rank, uint32_t offset, std::span<const uint64_t> words) {
  dpu_transfer_mram transfer{.offset_in_mram = offset,
                             .size = static_cast<uint32_t>(words.size_bytes())};
  transfer.ptr.fill(std::bit_cast<uint64_t>(words.data()));
  TRY(rank.call(DPU_RANK_IOCTL_WRITE_TO_RANK, transfer));
  return {};
}

Result<> expect_mram(Rank& rank, uint32_t offset, uint64_t word) {
  std::array<uint64_t, kSlots> found;
  found.fill(~word);
  dpu_transfer_mram transfer{.offset_in_mram = offset, .size = sizeof(word)};
  std::ranges::transform(found, transfer.ptr.begin(),
                         [](uint64_t& each) { return std::bit_cast<uint64_t>(&each); });
  TRY(rank.call(DPU_RANK_IOCTL_READ_FROM_RANK, transfer));
  if (std::ranges::count(found, word) == kSlots) return {};
  return fail(fmt::format("a DPU's MRAM did not take a write at {:#x}", offset));
}

// The driver reports success whatever the chips did. So a marker is written to each piece, read
// back, and then checked to be gone.
Result<> clear_mram(Rank& rank) {
  constexpr uint32_t kPiece = 1U << 20;
  constexpr uint64_t kMark = 0x0123'4567'89AB'CDEF;
  const std::vector<uint64_t> zeros(kPiece / sizeof(uint64_t));
  for (uint32_t offset = 0; offset < kMramBytes; offset += kPiece) {
    TRY(fill_mram(rank, offset, {&kMark, 1}));
    TRY(expect_mram(rank, offset, kMark));
    TRY(fill_mram(rank, offset, zeros));
    TRY(expect_mram(rank, offset, 0));
  }
  return {};
}

}  // namespace

Result<> stop_and_clear(const ChipSpec& chip, const RoutineTarget& target) {
  const Rules rules = TRY(read_rules(chip, target.policy));
  const auto file =
      TRY(at_step(target.backend.open(target.function.nodes.at(0), kReadWrite), "opening it"));
  Rank rank(*file);
  TRY(set_up(chip, rules, rank));
  TRY(stop_threads(chip, rank));
  target.report("clearing WRAM and IRAM");
  TRY(clear_wram_and_iram(chip, rank));
  target.report("clearing MRAM");
  TRY(give_mram_to_host(rank));
  return clear_mram(rank);
}

}  // namespace devgate::drivers::upmem
