#include "drivers/upmem/hand_over/rank.h"

#include <fmt/core.h>

#include "drivers/upmem/guard/result.h"

namespace devgate::drivers::upmem::hand_over {

using namespace guard;

Pair write_dma_register(uint64_t dma_register, uint64_t value) {
  const auto nibbles = [](uint64_t byte) { return (byte >> 4) | ((byte & 0xF) << 8); };
  return kDmaRegister.with(nibbles(dma_register) | (nibbles(value) << 16));
}

Result<> Rank::soft_reset(uint64_t division) {
  Commands words;
  words.fill(kSoftReset | std::ranges::find(kClocks, division, &Clock::division)->code);
  structure_ = 0;
  TRY(call(DPU_RANK_IOCTL_COMMIT_COMMANDS, words));
  for (int poll = 0; poll < kMaxPolls; ++poll) TRY(results());  // a reset is not acknowledged
  return {};
}

Result<> Rank::send(uint64_t word, bool first_after_reset) {
  constexpr int kMostTries = 3;
  Commands words;
  words.fill(word);
  for (int tries = 0; tries < kMostTries; ++tries) {
    const Commands before = TRY(results());
    TRY(call(DPU_RANK_IOCTL_COMMIT_COMMANDS, words));
    for (int poll = 0; poll < kMaxPolls; ++poll) {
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

Result<> Rank::send(std::initializer_list<Pair> pairs) {
  for (const auto [structure, frame] : pairs) {
    if (std::exchange(structure_, structure) != structure) TRY(send(structure));
    TRY(send(frame));
  }
  return {};
}

Result<> Rank::expect(uint64_t mask, uint64_t value, std::string_view otherwise) {
  const auto is_right = [&](uint64_t result) { return (result & mask) == value; };
  for (int poll = 0; poll < kMaxPolls; ++poll) {
    if (std::ranges::all_of(TRY(results()), is_right)) return {};
  }
  return fail(std::string(otherwise));
}

}  // namespace devgate::drivers::upmem::hand_over
