#include "drivers/tenstorrent/model/dma_engine.h"

#include <vector>

namespace devgate::drivers::tenstorrent::model {
namespace {

// Each channel has a block of registers for writing to the host, then one for reading from it.
constexpr uint64_t kChannelStride = 0x200;
constexpr uint64_t kBlockSize = 0x100;

constexpr uint64_t kBurst = 64 * kKiB;

struct WormholeDirection {
  uint64_t enable;
  uint64_t doorbell;
  uint64_t report_address;
  uint64_t reports;  // 16 bits for each channel
  uint64_t first_block;
};
constexpr WormholeDirection kToHost{0x0C, 0x10, 0x60, 0x70, 0x200};
constexpr WormholeDirection kFromHost{0x2C, 0x30, 0xCC, 0xDC, 0x300};

}  // namespace

void DmaEngine::access_registers(uint64_t offset, Transfer transfer) {
  transfer.apply_to_registers(
      offset, [&](uint64_t at) { return registers_.word(at); },
      [&](uint64_t at, uint32_t value) {
        registers_.set_word(at, value);
        const auto job = spec_.wormhole() ? wormhole_job(at, value) : blackhole_job(at, value);
        if (job) run(*job);
      });
}

std::optional<DmaEngine::Job> DmaEngine::wormhole_job(uint64_t offset, uint32_t value) {
  const bool to_host = offset == kToHost.doorbell;
  const WormholeDirection& direction = to_host ? kToHost : kFromHost;
  const bool stop = bit(value, 31);
  if (offset != direction.doorbell || stop || !bit(registers_.word(direction.enable), 0)) {
    return std::nullopt;
  }
  const uint64_t channel = value % 8;
  const uint64_t block = direction.first_block + channel * kChannelStride;
  const uint32_t control = registers_.word(block);
  return Job{.to_host = to_host,
             .linked_list = bit(control, 9),
             .size_register = block + 0x08,
             .reports = bit(control, 4),
             .report_address = pair(direction.report_address),
             .report = registers_.word(direction.reports + 2 * channel) & 0xFFFF};
}

std::optional<DmaEngine::Job> DmaEngine::blackhole_job(uint64_t offset, uint32_t value) {
  const uint64_t block = offset - offset % kBlockSize;
  if (offset != block + 0x04 || !bit(value, 0) || !bit(registers_.word(block), 0)) {
    return std::nullopt;
  }
  return Job{.to_host = block % kChannelStride == 0,
             .linked_list = bit(registers_.word(block + 0x34), 0),
             .size_register = block + 0x1C,
             .reports = bit(registers_.word(block + 0x88), 3),
             .report_address = pair(block + 0x90),
             .report = registers_.word(block + 0xA8)};
}

// A transfer that fails leaves its size in the register and reports nothing.
void DmaEngine::run(const Job& job) {
  ++journal_.dma_transfers;
  const uint64_t size = registers_.word(job.size_register);
  const uint64_t source = pair(job.size_register + 4);
  const uint64_t destination = pair(job.size_register + 12);
  const auto on_chip = Extent::of(job.to_host ? source : destination, size);
  if (job.linked_list || size == 0 || size % 4 != 0 || !on_chip || on_chip->start % 4 != 0 ||
      on_chip->end > kBar0Size) {
    journal_.record(Harm::kBadDmaTransfer);
    return;
  }
  std::vector<std::byte> buffer(std::min(size, kBurst));
  for (uint64_t done = 0; done < size; done += kBurst) {
    const auto burst = std::span(buffer).first(std::min(kBurst, size - done));
    if (job.to_host) {
      chip_side_(source + done, Transfer::load(burst));
      if (journal_.hung || !bus_.access(destination + done, Transfer::store(burst))) return;
    } else {
      if (!bus_.access(source + done, Transfer::load(burst))) return;
      chip_side_(destination + done, Transfer::store(burst));
      if (journal_.hung) return;
    }
  }
  registers_.set_word(job.size_register, 0);
  if (job.reports) bus_.access(job.report_address, Transfer::store(job.report));
}

uint64_t DmaEngine::pair(uint64_t offset) {
  return joined(registers_.word(offset), registers_.word(offset + 4));
}

}  // namespace devgate::drivers::tenstorrent::model
