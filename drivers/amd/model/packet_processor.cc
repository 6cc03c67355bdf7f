#include "drivers/amd/model/packet_processor.h"

#include <span>

namespace devgate::drivers::amd::model {
namespace {

// hsa_packet_type_t, the low byte of a packet's 16-bit header.
enum PacketType : uint8_t {
  kVendorSpecific = 0,
  kInvalid = 1,
  kKernelDispatch = 2,
  kBarrierAnd = 3,
  kBarrierOr = 5,
};

constexpr uint64_t kHeaderMask = 0xffff;
constexpr uint32_t kDependencies = 5;  // in words 1 to 5
constexpr size_t kCompletionWord = 7;

// In amd_signal_t. The event's id follows the mailbox's address.
constexpr uint64_t kSignalValue = 8;
constexpr uint64_t kSignalMailbox = 16;

// In amd_queue_t, from read_dispatch_id to queue_inactive_signal.
constexpr uint64_t kToInactiveSignal = 64;

constexpr uint64_t kPm4Format = 1;
constexpr uint64_t kPm4Nop = 0x10;
constexpr uint64_t kPm4AcquireMem = 0x58;

}  // namespace

GpuResult<> PacketProcessor::run() {
  for (uint64_t left = ring().bytes / sizeof(Packet); left > 0 && has_work(); --left) {
    if (!TRY(step())) break;
  }
  return {};
}

GpuResult<bool> PacketProcessor::step() {
  const uint64_t address = ring().base + ((completed() * sizeof(Packet)) & (ring().bytes - 1));
  // The header is written last, so it is read first.
  Packet packet{TRY(vm().load(address))};
  if (bits(packet[0], 0, 8) == kInvalid) return false;
  TRY(vm().read(address + sizeof(uint64_t), std::span(packet).subspan(1)));
  if (!TRY(execute(packet))) return false;

  dependencies_met_ = 0;
  TRY(vm().store(address, (packet[0] & ~kHeaderMask) | kInvalid));
  TRY(advance(1));
  TRY(change_signal(packet[kCompletionWord], &GpuVm::add, ~uint64_t{0}));
  return true;
}

GpuResult<bool> PacketProcessor::execute(const Packet& packet) {
  switch (bits(packet[0], 0, 8)) {
    case kBarrierAnd:
      return barrier(packet, true);
    case kBarrierOr:
      return barrier(packet, false);
    case kVendorSpecific:
      return vendor_packet(packet);
    case kKernelDispatch:
      return stop(kInvalidCode);
    default:
      return stop(kInvalidPacket);
  }
}

// A dependency is met once it has been seen at 0. A null one satisfies AND, and never OR.
GpuResult<bool> PacketProcessor::barrier(const Packet& packet, bool needs_all) {
  for (uint32_t index = 0; index < kDependencies; ++index) {
    if (bits(dependencies_met_, static_cast<int>(index), 1) != 0) continue;
    const uint64_t signal = packet.at(1 + index);
    const bool met = signal == 0 ? needs_all : TRY(vm().load(signal + kSignalValue)) == 0;
    if (met) dependencies_met_ |= 1U << index;
  }
  return needs_all ? dependencies_met_ == (1U << kDependencies) - 1 : dependencies_met_ != 0;
}

// The runtime flushes caches with a jump to a buffer that holds one PM4 command. There is no cache
// here, and no other command is understood.
GpuResult<bool> PacketProcessor::vendor_packet(const Packet& packet) {
  if (bits(packet[0], 16, 8) != kPm4Format) return stop(kInvalidVendorPacket);
  const uint64_t command = TRY(vm().load(bits(packet[1], 0, 48)));
  const uint64_t opcode = bits(command, 8, 8);
  const bool fills_buffer = bits(command, 16, 14) + 2 == bits(packet[2], 0, 20);
  if (fills_buffer && (opcode == kPm4Nop || opcode == kPm4AcquireMem)) return true;
  return stop(kInvalidVendorPacket);
}

GpuResult<bool> PacketProcessor::stop(uint32_t error_code) {
  halt(error_code);
  const uint64_t signal = TRY(vm().load(ring().read_pointer + kToInactiveSignal));
  TRY(change_signal(signal, &GpuVm::store, error_code));
  return false;
}

GpuResult<> PacketProcessor::change_signal(uint64_t signal,
                                           GpuResult<> (GpuVm::*change)(uint64_t, uint64_t),
                                           uint64_t operand) {
  if (signal == 0) return {};
  // A process that sees the signal change may reuse the signal at once.
  std::array<uint64_t, 2> words{};
  TRY(vm().read(signal + kSignalMailbox, words));
  TRY((vm().*change)(signal + kSignalValue, operand));
  const uint64_t mailbox = words[0];
  const auto event_id = static_cast<uint32_t>(words[1]);
  if (mailbox == 0) return {};
  TRY(vm().store(mailbox, event_id));
  events().interrupt(event_id);
  return {};
}

}  // namespace devgate::drivers::amd::model
