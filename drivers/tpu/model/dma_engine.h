// The invented DMA engine of model_registers.h, which lets a test move bytes and take interrupts.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <span>
#include <thread>

#include "drivers/api/model_host.h"

namespace devgate::drivers::tpu {

// The engine works under the device's mutex, so no transfer is in flight during a reset or a close.
// Hold that mutex to call `start` and `stop`, but not to destroy the engine.
class DmaEngine {
 public:
  // How the engine reaches the host.
  class Bus : public Interface {
   public:
    // Passes `copy` the host memory behind `device`, in order. On EFAULT it passes none of it.
    virtual SysResult<> dma(Extent device, Access access, const CopyPiece& copy) = 0;

    virtual bool is_interrupt_source(uint64_t source) const = 0;
    virtual void interrupt(uint64_t source) = 0;
  };

  DmaEngine(std::mutex& mutex, Bus& bus) : mutex_(mutex), bus_(bus) {}
  DmaEngine(const DmaEngine&) = delete;
  DmaEngine(DmaEngine&&) = delete;
  DmaEngine& operator=(const DmaEngine&) = delete;
  DmaEngine& operator=(DmaEngine&&) = delete;
  ~DmaEngine();

  // Watches the doorbell, if it is not watched yet. On-chip memory is `memory` from `base` on.
  SysResult<> start(DeviceMemory& registers, DeviceMemory& memory, uint64_t base);

  // Leaves the thread asleep until the next `start`.
  void stop() { polling_ = false; }

 private:
  struct Transfer {
    uint64_t device_address = 0;
    uint64_t chip_offset = 0;
    uint64_t length = 0;
    uint64_t direction = 0;
    uint64_t interrupt_source = 0;
  };

  void run();
  bool answer_doorbell();
  SysResult<> perform(const Transfer& transfer);

  std::atomic_ref<uint64_t> shared(uint64_t offset) const {
    return std::atomic_ref(registers_[offset / sizeof(uint64_t)]);
  }

  std::mutex& mutex_;
  Bus& bus_;
  std::span<uint64_t> registers_;
  DeviceMemory* chip_memory_ = nullptr;
  uint64_t chip_memory_base_ = 0;
  uint64_t answered_ = 0;
  bool polling_ = false;
  bool exiting_ = false;
  std::condition_variable wake_;
  std::thread thread_;
};

}  // namespace devgate::drivers::tpu
