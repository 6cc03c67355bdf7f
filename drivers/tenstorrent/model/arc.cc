#include "drivers/tenstorrent/model/arc.h"

#include <algorithm>
#include <array>

#include "drivers/tenstorrent/model/address_map.h"

namespace devgate::drivers::tenstorrent::model {
namespace {

constexpr uint64_t kPostCode = 0x3'0060;
constexpr uint64_t kMiscControl = 0x3'0100;
constexpr uint32_t kDoorbell = 1U << 16;

// Wormhole takes messages in scratch registers.
constexpr Extent kMailbox{0x3'0068, 0x3'0078};
constexpr uint64_t kArgument = 0x3'006C;
constexpr uint64_t kStatus = 0x3'0074;
constexpr uint64_t kWormholeTelemetryTable = 0x3'01D0;
constexpr uint64_t kWormholeTelemetryValues = 0x3'01D4;

// Blackhole takes messages in four queues in RAM. The first queue is the kernel's.
constexpr uint64_t kBootStatus = 0x3'0408;
constexpr uint64_t kQueuePointer = 0x3'042C;
constexpr uint64_t kBlackholeTelemetryValues = 0x3'0430;
constexpr uint64_t kBlackholeTelemetryTable = 0x3'0434;
constexpr uint64_t kKernelDoorbell = 0xB'0000;
constexpr uint64_t kQueueDirectory = 0x7'1000;
constexpr uint32_t kEntries = 4;
constexpr uint64_t kEntrySize = 32;
constexpr uint64_t kQueueSize = kEntrySize * (1 + 2 * kEntries);  // header, requests, replies
constexpr Extent kQueues{0x7'1100, 0x7'1100 + 4 * kQueueSize};
constexpr Extent kClientQueues{kQueues.start + kQueueSize, kQueues.end};
constexpr uint64_t kRequestsWritten = 0x00;
constexpr uint64_t kRepliesRead = 0x04;
constexpr uint64_t kRequestsRead = 0x10;
constexpr uint64_t kRepliesWritten = 0x14;

enum Message : uint8_t {
  kNop = 0x11,
  kGetLegacyTelemetry = 0x2C,
  kGetClock = 0x34,
  kGoBusy = 0x52,
  kGoIdle = 0x54,
  kTriggerReset = 0x56,
  kGetHarvesting = 0x57,
  kTest = 0x90,
};

// These messages affect flash, fuses, voltages, clocks, resets, the watchdog, DMA or address
// translation.
constexpr auto kDangerousOnWormhole = std::to_array<uint32_t>(
    {0x29, 0x2A, 0x2B, 0x33, 0x51, 0x55, 0x97, 0xA0, 0xA1, 0xA3, 0xA5, 0xBA, 0xBC});
constexpr auto kDangerousOnBlackhole = std::to_array<uint32_t>(
    {0x12, 0x14, 0x15, 0x17, 0x18, 0x19, 0x1A, 0x1E, 0x1F, 0x20, 0x21, 0x22, 0x23, 0x31, 0x32,
     0x33, 0x39, 0x9B, 0x9C, 0xA0, 0xA3, 0xAC, 0xAE, 0xAF, 0xB6, 0xBF, 0xC1, 0xC2, 0xC3, 0xC4});

constexpr uint32_t pointer_to(uint64_t offset) { return low_half(kArcRamAddress + offset); }

}  // namespace

void Arc::boot() {
  ram_ = {};
  registers_ = {};
  telemetry_.publish();
  set_busy(false);
  registers_.set_word(kPostCode, 0xC0DE'0001);
  if (spec_.wormhole()) {
    registers_.set_word(kStatus, 1);
    registers_.set_word(kWormholeTelemetryTable, pointer_to(Telemetry::kTable));
    registers_.set_word(kWormholeTelemetryValues, pointer_to(Telemetry::kValues));
    return;
  }
  registers_.set_word(kBootStatus, 5);
  registers_.set_word(kBlackholeTelemetryTable, pointer_to(Telemetry::kTable));
  registers_.set_word(kBlackholeTelemetryValues, pointer_to(Telemetry::kValues));
  registers_.set_word(kQueuePointer, pointer_to(kQueueDirectory));
  ram_.set_word(kQueueDirectory, pointer_to(kQueues.start));
  ram_.set_word(kQueueDirectory + 4, low_half(kQueues.length() / kQueueSize) << 8 | kEntries);
}

void Arc::set_busy(bool busy) {
  megahertz_ = busy ? spec_.busy_megahertz : spec_.idle_megahertz;
  telemetry_.show_clock(megahertz_);
}

void Arc::access_ram(uint64_t offset, Transfer transfer) {
  const Extent offsets{offset, offset + transfer.size()};
  if (!transfer.is_store()) {
    telemetry_.before_load(offsets);
  } else if (spec_.wormhole() || !kClientQueues.contains(offsets)) {
    journal_.record(Harm::kFirmwareMemory);
  }
  ram_.access(offset, transfer);
}

void Arc::access_registers(uint64_t offset, Transfer transfer) {
  transfer.apply_to_registers(
      offset, [&](uint64_t at) { return registers_.word(at); },
      [&](uint64_t at, uint32_t value) { write_register(at, value); });
}

void Arc::write_register(uint64_t offset, uint32_t value) {
  if (offset == kMiscControl) {
    // The control register's other bits halt and start the ARC cores.
    if ((value & ~kDoorbell) != 0) journal_.record(Harm::kArcPeripheral);
    if ((value & kDoorbell) == 0) return;
  } else if (spec_.wormhole() || offset != kKernelDoorbell) {
    if (!spec_.wormhole() || !kMailbox.contains(offset)) journal_.record(Harm::kArcPeripheral);
    registers_.set_word(offset, value);
    return;
  }
  if (spec_.wormhole()) {
    serve_mailbox();
    return;
  }
  for (uint64_t queue = kQueues.start; queue < kQueues.end; queue += kQueueSize) serve_queue(queue);
}

void Arc::serve_mailbox() {
  const uint32_t status = registers_.word(kStatus);
  if (status >> 8 != 0xAA) return;
  const uint32_t code = status & 0xFF;
  const auto result = handle_message(code, registers_.word(kArgument));
  if (result) registers_.set_word(kArgument, *result);
  registers_.set_word(kStatus, result ? code : UINT32_MAX);
}

// The four counters run modulo twice the number of entries, which tells full from empty.
void Arc::serve_queue(uint64_t queue) {
  const auto counter = [&](uint64_t which) { return ram_.word(queue + which) % (2 * kEntries); };
  const auto advance = [&](uint64_t which) {
    ram_.set_word(queue + which, (counter(which) + 1) % (2 * kEntries));
  };
  while (counter(kRequestsRead) != counter(kRequestsWritten) &&
         (counter(kRepliesWritten) ^ counter(kRepliesRead)) != kEntries) {
    const uint64_t request = queue + kEntrySize * (1 + counter(kRequestsRead) % kEntries);
    const uint64_t reply =
        queue + kEntrySize * (1 + kEntries + counter(kRepliesWritten) % kEntries);
    const auto result = handle_message(ram_.word(request) & 0xFF, ram_.word(request + 4));
    const std::array<uint32_t, 8> words{result ? 0U : 0xFFU, result.value_or(0)};
    ram_.access(reply, Transfer::store(std::as_bytes(std::span(words))));
    advance(kRequestsRead);
    advance(kRepliesWritten);
  }
}

std::optional<uint32_t> Arc::handle_message(uint32_t code, uint32_t argument) {
  ++journal_.arc_messages;
  switch (code) {
    case kNop:
      return 0;
    case kGetClock:
      return megahertz_;
    case kGoBusy:
    case kGoIdle:
      set_busy(code == kGoBusy);
      return 0;
    case kTest:
      return argument + 1;
    case kTriggerReset:  // the driver does not know, so nothing restores the link
      journal_.record_hang(Harm::kDangerousMessage);
      return 0;
    default:
      break;
  }
  if (spec_.wormhole() && code == kGetLegacyTelemetry) return pointer_to(Telemetry::kLegacyBlock);
  if (spec_.wormhole() && code == kGetHarvesting) return spec_.fused_tensix;
  const auto dangerous = spec_.wormhole() ? std::span<const uint32_t>(kDangerousOnWormhole)
                                          : std::span<const uint32_t>(kDangerousOnBlackhole);
  if (std::ranges::count(dangerous, code) == 0) return std::nullopt;
  journal_.record(Harm::kDangerousMessage);
  return 0;
}

}  // namespace devgate::drivers::tenstorrent::model
