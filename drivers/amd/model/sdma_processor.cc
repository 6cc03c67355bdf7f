#include "drivers/amd/model/sdma_processor.h"

#include <chrono>
#include <span>

#include "drivers/amd/model/chip.h"
#include "policy/base/cast.h"

namespace devgate::drivers::amd::model {
namespace {

// The low 16 bits of a packet's first word: an opcode, and above it a sub-opcode.
enum SdmaOp : uint16_t {
  kSdmaNop = 0,
  kSdmaCopyLinear = 1,
  kSdmaFence = 5,
  kSdmaTrap = 6,
  kSdmaPollRegMem = 8,
  kSdmaAtomic = 10,
  kSdmaGetGlobalTimestamp = 0x20d,
};

// How many words the packet has, not counting a NOP's padding. Zero if it is not understood.
size_t words_in(uint32_t header) {
  constexpr uint64_t kAdd64 = 47;
  switch (bits(header, 0, 16)) {
    case kSdmaNop:
      return 1;
    case kSdmaCopyLinear:
      return 7;
    case kSdmaFence:
      return 4;
    case kSdmaTrap:
      return 2;
    case kSdmaPollRegMem:
      return 6;
    case kSdmaAtomic:
      return bits(header, 25, 7) == kAdd64 ? 8 : 0;
    case kSdmaGetGlobalTimestamp:
      return 3;
    default:
      return 0;
  }
}

uint64_t pair_at(std::span<const uint32_t> packet, size_t low) {
  return packet[low] | uint64_t{packet[low + 1]} << 32U;
}

}  // namespace

GpuResult<> SdmaProcessor::run() {
  for (const uint64_t start = completed(); completed() - start < ring().bytes && has_work();) {
    if (!TRY(step())) break;
  }
  return {};
}

GpuResult<SdmaProcessor::Packet> SdmaProcessor::fetch(size_t words) {
  Packet packet{};
  uint64_t place = completed();
  for (uint32_t& word : std::span(packet).first(words)) {
    TRY(vm().read_bytes(ring().base + (place & (ring().bytes - 1)), bytes_of(word)));
    place += sizeof(word);
  }
  return packet;
}

GpuResult<bool> SdmaProcessor::step() {
  const uint32_t header = TRY(fetch(1))[0];
  const size_t words = words_in(header);
  if (words == 0) {
    halt(kInvalidPacket);
    return false;
  }
  if (!TRY(execute(TRY(fetch(words))))) return false;
  const uint64_t padding = bits(header, 0, 16) == kSdmaNop ? bits(header, 16, 14) : 0;
  TRY(advance((words + padding) * sizeof(uint32_t)));
  return true;
}

GpuResult<bool> SdmaProcessor::execute(const Packet& packet) {
  switch (bits(packet[0], 0, 16)) {
    case kSdmaCopyLinear:
      TRY(vm().copy(pair_at(packet, 5), pair_at(packet, 3), bits(packet[1], 0, 30) + 1));
      break;
    case kSdmaFence:
      TRY(vm().write_bytes(pair_at(packet, 1), bytes_of(packet[3])));
      break;
    case kSdmaTrap:
      events().interrupt(static_cast<uint32_t>(bits(packet[1], 0, 28)));
      break;
    case kSdmaPollRegMem:
      return poll(packet);
    case kSdmaAtomic:
      TRY(vm().add(pair_at(packet, 1), pair_at(packet, 3)));
      break;
    case kSdmaGetGlobalTimestamp: {
      const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
      TRY(vm().store(pair_at(packet, 1),
                     static_cast<uint64_t>(now.count()) / kNanosecondsPerGpuTick));
      break;
    }
    default:
      break;
  }
  return true;
}

// The runtime polls a register only to flush a cache, and there is no cache here.
GpuResult<bool> SdmaProcessor::poll(const Packet& packet) {
  if (bits(packet[0], 31, 1) == 0) return true;
  uint32_t seen = 0;
  TRY(vm().read_bytes(pair_at(packet, 1), bytes_of(seen)));
  seen &= packet[4];
  const uint32_t wanted = packet[3];
  const std::array by_function{true,           (seen < wanted), seen <= wanted,  seen == wanted,
                               seen != wanted, seen >= wanted,  (seen > wanted), false};
  return by_function.at(bits(packet[0], 28, 3));
}

}  // namespace devgate::drivers::amd::model
