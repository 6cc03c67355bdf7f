// A last close leaves the clock too slow for MRAM, or leaves a faulted rank as it is. So this takes
// the steps of the vendor's allocation, in their order, before it clears anything.
#include "drivers/upmem/hand_over.h"

#include <fmt/core.h>

#include "drivers/bytes.h"
#include "drivers/upmem/abi.h"
#include "drivers/upmem/guard/result.h"
#include "drivers/upmem/guard/rules.h"
#include "drivers/upmem/guard/words.h"

namespace devgate::upmem {
namespace {

using namespace guard;

constexpr uint64_t kAllDpus = 0xFF;

uint64_t scatter(uint64_t value, std::span<const int> bits) {
  uint64_t word = 0;
  for (int place = 0; const int bit : bits) word |= ((value >> place++) & 1) << bit;
  return word;
}

Pair write_dma_register(uint64_t dma_register, uint64_t value) {
  const auto nibbles = [](uint64_t byte) { return (byte >> 4) | ((byte & 0xF) << 8); };
  return kDmaRegister.with(nibbles(dma_register) | (nibbles(value) << 16));
}

// Sends each word to all eight control interfaces.
class Rank {
 public:
  explicit Rank(DriverFile& file) : file_(file) {}

  Result<> soft_reset(uint64_t division) {
    Commands words;
    words.fill(kSoftReset | std::ranges::find(kClocks, division, &Clock::division)->code);
    structure_ = 0;
    TRY(call(DPU_RANK_IOCTL_COMMIT_COMMANDS, words));
    for (int poll = 0; poll < kMostPolls; ++poll) TRY(results());  // nothing says when it is done
    return {};
  }

  Result<> send(uint64_t word, bool first_after_reset = false) {
    constexpr int kMostTries = 3;
    Commands words;
    words.fill(word);
    for (int tries = 0; tries < kMostTries; ++tries) {
      const Commands before = TRY(results());
      TRY(call(DPU_RANK_IOCTL_COMMIT_COMMANDS, words));
      for (int poll = 0; poll < kMostPolls; ++poll) {
        const Commands now = TRY(results());
        for (size_t ci = 0; ci < kCis; ++ci) {
          if (acknowledges(before[ci], now[ci], first_after_reset)) words[ci] = 0;
        }
        if (words == Commands{}) return {};
      }
    }
    return fail(
        fmt::format("`COMMIT_COMMANDS` failed: control interface {} did not acknowledge {:#018x}",
                    std::ranges::find(words, word) - words.begin(), word));
  }

  Result<> send(std::initializer_list<Pair> pairs) {
    for (const auto [structure, frame] : pairs) {
      if (std::exchange(structure_, structure) != structure) TRY(send(structure));
      TRY(send(frame));
    }
    return {};
  }

  // Of the last word's answer.
  Result<> expect(uint64_t mask, uint64_t value, std::string_view otherwise) {
    const auto is_right = [&](uint64_t result) { return (result & mask) == value; };
    for (int poll = 0; poll < kMostPolls; ++poll) {
      if (std::ranges::all_of(TRY(results()), is_right)) return {};
    }
    return fail(std::string(otherwise));
  }

  template <class T>
  Result<T> call(uint32_t request, const T& argument) {
    return at_step(call_driver(file_, request, argument), "a request to the driver");
  }

 private:
  Result<Commands> results() { return call(DPU_RANK_IOCTL_UPDATE_COMMANDS, Commands{}); }

  DriverFile& file_;
  uint64_t structure_ = 0;
};

// Of several values, the first is the working one.
Result<uint64_t> value_of(const Rules& rules, Operation setting, std::string_view name) {
  const auto pinned = rules.settings.find({setting, 0});
  if (pinned == rules.settings.end())
    return fail(fmt::format("the policy has no value for {}", name));
  return pinned->second.values.front();
}

Result<> set_up_interfaces(const ChipFacts& chip, const Rules& rules, Rank& rank) {
  const uint64_t order = TRY(value_of(rules, Operation::kBitOrder, "bit_order"));
  for (const uint64_t division :
       {uint64_t{8}, TRY(value_of(rules, Operation::kSoftReset, "clock_division"))}) {
    TRY(rank.soft_reset(division));
    TRY(rank.send(kBitOrder | order, true));
  }
  TRY(rank.send(kIdentity));
  TRY(rank.expect(0xFFFF'FFFF, chip.id,
                  "a chip gave a wrong identity, so bit_order may not fit its wiring"));
  TRY(rank.send(kThermalThreshold |
                TRY(value_of(rules, Operation::kThermalThreshold, "thermal_threshold"))));

  const uint64_t duration = TRY(value_of(rules, Operation::kCarouselDuration, "carousel_duration"));
  const uint64_t sampling = TRY(value_of(rules, Operation::kCarouselSampling, "carousel_sampling"));
  TRY(rank.send({kSelectAll}));
  TRY(rank.send(kCommandDuration | duration));
  TRY(rank.send({kCommandBusDuration.with(duration << 8), kCommandBusSampling.with(sampling << 8),
                 kSyncCommandBus}));
  TRY(rank.send(kResultDuration | duration));
  TRY(rank.send(kResultSampling | sampling));
  return rank.send({kResultBusDuration.with(duration), kSyncResultBus});
}

// As for memories with no defect.
Result<> set_up_repairs(const Rules& rules, Rank& rank) {
  const uint64_t timing =
      TRY(value_of(rules, Operation::kRegisterFileTiming, "register_file_timing"));
  TRY(rank.send({kIramRepair.with(0xFF91'FF90), kIramRepair.with(0xFF93'FF92),
                 kIramRepair.with(0x4096'0097), kRegisterFileTiming.with(timing << 8)}));
  for (const uint64_t bank : {0U, 4U, 8U, 12U}) {
    for (const uint64_t bits :
         {0U, 0x0F0F'0100U, 0x0F0F'0200U, 0x0F0F'0300U, 0x0F0F'0400U, 0x0200'0500U}) {
      TRY(rank.send({kWramRepair.with(bits | bank)}));
    }
    TRY(rank.send({kFlushDma}));
  }
  return {};
}

Result<> set_up_dram(const Rules& rules, Rank& rank) {
  constexpr std::array kTiming{Extent{0x20, 0x31}, Extent{0x10, 0x15}, Extent{0xC0, 0xFF}};
  for (const Extent registers : kTiming) {
    for (const auto& [setting, pinned] : rules.settings) {
      if (setting.first == Operation::kDmaRegister && setting.second >= registers.start &&
          setting.second < registers.end) {
        TRY(rank.send({write_dma_register(setting.second, pinned.values.front())}));
      }
    }
    TRY(rank.send({kFlushDma}));
  }
  constexpr uint64_t kRefreshOn = 0x83;
  for (const uint64_t dpu : {4U, 5U, 6U, 7U, 0U, 1U, 2U, 3U}) {
    TRY(rank.send({kSelectDpu.with(dpu << 8), write_dma_register(kRefreshOn, 1), kFlushDma}));
  }
  return rank.send({kSelectAll});
}

// They are halted first, or one that runs could boot one that was just stopped.
Result<> stop_threads(const ChipFacts& chip, Rank& rank) {
  TRY(rank.send({kClearDebugReplace, kHalt}));
  for (uint32_t bit = 0; bit < chip.threads + chip.notify_bits; ++bit) {
    TRY(rank.send({kClearRunBit.with(std::rotl(static_cast<uint8_t>(bit), 4))}));
  }
  TRY(rank.send({kClearPoison, kClearBreakpoint, kTakeDmaFault, kTakeMemoryFault, kClearFault,
                 kReadRunning}));
  return rank.expect(kAllDpus, 0, "a DPU is still running");
}

Result<> clear_wram_and_iram(const ChipFacts& chip, Rank& rank) {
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
    } while (!switched && ++tries < kMostPolls);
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

// The driver reports success whatever the chips did, so a mark in each piece has to come and go.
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

Result<> stop_and_clear(const ChipFacts& chip, const RoutineTarget& target) {
  const Rules rules = TRY(read_rules(chip, target.policy));
  const auto file =
      TRY(at_step(target.backend.open(target.function.nodes.at(0), kReadWrite), "opening it"));
  Rank rank(*file);
  TRY(set_up_interfaces(chip, rules, rank));
  TRY(set_up_repairs(rules, rank));
  TRY(set_up_dram(rules, rank));
  TRY(stop_threads(chip, rank));
  target.report("clearing WRAM and IRAM");
  TRY(clear_wram_and_iram(chip, rank));
  target.report("clearing MRAM");
  TRY(give_mram_to_host(rank));
  return clear_mram(rank);
}

}  // namespace devgate::upmem
