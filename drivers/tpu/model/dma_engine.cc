#include "drivers/tpu/model/dma_engine.h"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <system_error>

#include "drivers/tpu/model/model_registers.h"

namespace devgate::drivers::tpu {
namespace {

constexpr std::chrono::microseconds kShortestPause{16};
constexpr std::chrono::microseconds kLongestPause{2000};

}  // namespace

DmaEngine::~DmaEngine() {
  {
    const std::scoped_lock lock(mutex_);
    exiting_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

SysResult<> DmaEngine::start(DeviceMemory& registers, DeviceMemory& memory, uint64_t base) {
  if (polling_) return {};
  try {
    if (!thread_.joinable()) thread_ = std::thread(&DmaEngine::run, this);
  } catch (const std::system_error&) {
    return fail(ENOMEM);
  }
  registers_ = registers.words();
  chip_memory_ = &memory;
  chip_memory_base_ = base;
  // The registers outlast a close, so the last owner's doorbell write must not be served now.
  answered_ = shared(dma::kDoorbell).load();
  polling_ = true;
  wake_.notify_one();
  return {};
}

void DmaEngine::run() {
  std::unique_lock lock(mutex_);
  auto pause = kShortestPause;
  while (!exiting_) {
    if (polling_) {
      // Pausing after a transfer too lets ioctls run, however often the doorbell is written.
      pause = answer_doorbell() ? kShortestPause : std::min(pause * 2, kLongestPause);
      wake_.wait_for(lock, pause);
    } else {
      wake_.wait(lock, [this] { return polling_ || exiting_; });
      pause = kShortestPause;
    }
  }
}

bool DmaEngine::answer_doorbell() {
  const uint64_t sequence = shared(dma::kDoorbell).load();
  if (sequence == answered_) return false;
  answered_ = sequence;

  // The sandbox can rewrite the registers at any moment, so each is read once.
  const Transfer transfer{.device_address = shared(dma::kDeviceAddress).load(),
                          .chip_offset = shared(dma::kChipOffset).load(),
                          .length = shared(dma::kLength).load(),
                          .direction = shared(dma::kDirection).load(),
                          .interrupt_source = shared(dma::kInterruptSource).load()};
  const auto done = perform(transfer);
  shared(dma::kStatus).store(done ? 0 : static_cast<uint64_t>(done.error().value));
  shared(dma::kCompletion).store(sequence);
  if (bus_.is_interrupt_source(transfer.interrupt_source))
    bus_.interrupt(transfer.interrupt_source);
  return true;
}

SysResult<> DmaEngine::perform(const Transfer& transfer) {
  const bool to_chip = transfer.direction == dma::kToChip;
  if (!to_chip && transfer.direction != dma::kFromChip) return fail(EINVAL);
  if (transfer.interrupt_source != 0 && !bus_.is_interrupt_source(transfer.interrupt_source)) {
    return fail(EINVAL);
  }
  const auto on_chip = Extent::of(transfer.chip_offset, transfer.length);
  if (!on_chip || on_chip->end > dma::kChipMemorySize) return fail(EINVAL);
  const auto device = Extent::of(transfer.device_address, transfer.length);
  if (!device) return fail(EFAULT);

  uint64_t offset = chip_memory_base_ + on_chip->start;
  return bus_.dma(*device, to_chip ? kRead : kWrite, [&](Extent host) -> SysResult<> {
    TRY(to_chip ? chip_memory_->dma_from_host(offset, host.start, host.length())
                : chip_memory_->dma_to_host(offset, host.start, host.length()));
    offset += host.length();
    return {};
  });
}

}  // namespace devgate::drivers::tpu
