// Takes a rank from any state to a working one, with the values that the vendor's SDK uses for a
// DIMM with straight wiring and no defects, at half the chip's nominal input clock.
#include "client/devices/upmem/rank.h"

namespace devgate::library::upmem {
namespace {

constexpr uint32_t kMramBytes = 64 << 20;
constexpr std::array<Chip, 2> kChips{{
    {{4, 24, kMramBytes, 16384 * 4, 4096 * 8}, 64, {0x59, 0x11, 0x09, 0x36}},   // v1A, 700 MHz
    {{68, 16, kMramBytes, 15872 * 4, 3968 * 8}, 16, {0x89, 0x14, 0x0A, 0x3E}},  // v1B, 800 MHz
}};

constexpr uint64_t kProbeBitOrder = 0x0100'0000'0000'0000;
constexpr uint32_t kStraightWiring = 0x0F88'4422;
constexpr uint64_t kStraightBitOrder = 0x0100'E4E4'E4E4'0000;
constexpr uint64_t kIdentity = 0x01FF'0000'0000'0000;
constexpr uint64_t kThermalThreshold = 0x01FF'0000'00FF'0007;

Status unsupported(const char* reason, uint32_t answer) {
  return failure(ENOTSUP, "client.unknown-chip", reason, "answer=" + std::to_string(answer));
}

// A reset is not acknowledged. Reading the interfaces gives it time to finish.
void add_reset(Batch& batch, uint64_t reset) {
  batch.send_to_all(reset);
  for (int reads = 0; reads < 20; ++reads) batch.update(0);
}

void add_bus_timing(Batch& batch) {
  batch.select_all();
  batch.send_to_all(0x01FF'0000'00FF'FF06);  // commands: duration
  batch.add(word::on_command_bus(0x04, 6));
  batch.add(word::on_command_bus(0x05, 3));  // sampling
  batch.add(word::set(0x07));                // synchronise
  batch.send_to_all(0x01FF'0000'FF00'0006);  // results: duration
  batch.send_to_all(0x01FF'0000'FF00'FF03);  // sampling
  batch.add({0x1100'0000'0200'00BF, 0x33F6'0000'0000'0006});
  batch.add(word::set(0xF7));  // synchronise
}

// The words that say "nothing to repair", and set the timing of the SRAMs.
void add_repairs(Batch& batch) {
  for (const uint64_t frame :
       {0x3300'02FF'FF91'FF90U, 0x3300'02FF'FF93'FF92U, 0x3300'02FF'4096'0097U}) {
    batch.add({0x1100'0000'0000'000A, frame});  // IRAM
  }
  batch.add({0x1100'02FF'00A5'017F, 0x3300'0000'0000'0100});  // the register file
  for (uint64_t wram_bank = 0; wram_bank < 4; ++wram_bank) {
    for (const uint64_t operands :
         {0x6060'6060U, 0x6F6F'6160U, 0x6F6F'6260U, 0x6F6F'6360U, 0x6F6F'6460U, 0x6260'6560U}) {
      batch.add(word::to_dma_engine(0x33A7'4060'0000'0000U | operands | wram_bank << 2));
    }
    batch.add(word::kFlush);
  }
}

void add_dram_timing(Batch& batch, const Chip& chip) {
  const auto write_from = [&](uint64_t address, std::initializer_list<uint8_t> values) {
    for (const uint8_t value : values) batch.add(word::dma_control(address++, value));
  };
  const auto [x24, xe5, xe6, xfc] = chip.timing;
  write_from(0x20, {0x40, 0x26, 0x3B, 0x1F, x24, 0x01});  // the DMA engine
  write_from(0x30, {0x07});                               // clock gating
  batch.add(word::kFlush);
  write_from(0x10, {0xE4, 0xE4, 0xE4, 0xE4, 0x00});  // no bit shuffling
  batch.add(word::kFlush);
  write_from(0xC0, {0x00, 0x39, 0x01, 0x01, 0x33, 0x39, 0x01, 0x03});  // waveforms
  write_from(0xC8, {0x31, 0x00, 0x02, 0x03, 0x31, 0x00, 0x01, 0x02});
  write_from(0xD0, {0x31, 0x08, 0x02, 0x04, 0x33, 0x39, 0x01, 0x03});
  write_from(0xD8, {0x31, 0x39, 0x03, 0x04, 0x3C, 0x3E, 0x01, 0x03});
  write_from(0xE0, {0x09, 0x03, 0x03, 0x0B, 0x02, xe5, xe6, 0x02, 0x01, 0x01, 0x01, 0x01, 0x02});
  write_from(0xFC, {xfc, 0x01, 0x06});  // refresh and row hammer
  for (const size_t member : {4U, 5U, 6U, 7U, 0U, 1U, 2U, 3U}) {
    batch.select(member);
    write_from(0x83, {0x01});  // start refreshing
    batch.add(word::kFlush);
  }
}

}  // namespace

Status Rank::reset() {
  Batch probe;
  add_reset(probe, word::kResetToSlowClock);
  probe.send_to_all(kProbeBitOrder);
  const Batch::Answer wiring = probe.update(kAllCis);
  RETURN_IF_FAILED(run(probe));
  for (size_t ci = 0; ci < kCis; ++ci) {
    if (probe.value(wiring, ci) == kStraightWiring) continue;
    return unsupported("The rank's bits are wired in an order that this library does not support.",
                       probe.value(wiring, ci));
  }

  Batch batch;
  batch.send_to_all(kStraightBitOrder);
  add_reset(batch, word::kResetToWorkingClock);
  batch.send_to_all(kStraightBitOrder);
  batch.send_to_all(kIdentity);
  const Batch::Answer identity = batch.update(kAllCis);
  RETURN_IF_FAILED(run(batch));
  for (const Chip& chip : kChips) {
    if (chip.shape.id == batch.value(identity, 0)) chip_ = &chip;
  }
  return chip_ ? nullptr
               : unsupported("The chip is neither a v1A nor a v1B.", batch.value(identity, 0));
}

Status Rank::configure() {
  Batch batch;
  batch.send_to_all(kThermalThreshold);
  add_bus_timing(batch);
  add_repairs(batch);
  add_dram_timing(batch, *chip_);
  batch.select_all();
  batch.add({0x1100'0002'FF00'00BF, 0x33A4'0000'0000'0004});  // PC mode 4
  batch.add(word::get(0xF2));                                 // stacks grow upwards
  batch.ask(word::on_command_bus(0x0C, 0));                   // all join group 0
  return run(batch);
}

Status Rank::open(const std::string& node) {
  int32_t number = 0;
  RETURN_IF_FAILED(device_.state->transport().open(node, true, number));
  RETURN_IF_FAILED(device_.state->own(number));
  RETURN_IF_FAILED(reset());
  RETURN_IF_FAILED(configure());
  RETURN_IF_FAILED(stop(kAllSlots));
  RETURN_IF_FAILED(give_mram_to_host(kAllSlots));

  // The driver's last close resets only the interfaces that this names.
  SliceInfo slices{};
  for (auto& slice : slices) {
    slice.dpus_per_group[0] = slice.enabled_dpus = 0xFF;
    slice.all_dpus_are_enabled = 1;
  }
  return ioctl(DPU_RANK_IOCTL_SLICE_INFO, std::as_writable_bytes(std::span(slices)));
}

}  // namespace devgate::library::upmem
