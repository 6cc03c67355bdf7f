#include "drivers/upmem/hand_over/set_up.h"

#include <fmt/core.h>

namespace devgate::drivers::upmem::hand_over {
namespace {

using namespace guard;

// If the policy allows several values, the first is the one for normal operation.
Result<uint64_t> value_of(const Rules& rules, Operation setting, std::string_view name) {
  const auto pinned = rules.settings.find({setting, 0});
  if (pinned == rules.settings.end())
    return fail(fmt::format("the policy has no value for {}", name));
  return pinned->second.values.front();
}

Result<> set_up_interfaces(const ChipSpec& chip, const Rules& rules, Rank& rank) {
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

// Uses the values for memories with no defects.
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

}  // namespace

Result<> set_up(const ChipSpec& chip, const Rules& rules, Rank& rank) {
  TRY(set_up_interfaces(chip, rules, rank));
  TRY(set_up_repairs(rules, rank));
  return set_up_dram(rules, rank);
}

}  // namespace devgate::drivers::upmem::hand_over
