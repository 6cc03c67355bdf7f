// A user-space driver for the TPU model. It uses only the kernel's interface.
#pragma once

#include <poll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "drivers/tpu/common/gasket_abi.h"
#include "drivers/tpu/model/model_registers.h"
#include "tests/programs/workloads/workload.h"

namespace tpu_client {

using namespace workload;
using namespace devgate::drivers::tpu;

inline constexpr const char* kNode = "/dev/accel0";
inline constexpr uint64_t kInterruptSource = 0x90000;

inline int TryMapBuffer(int fd, const void* start, size_t size, uint64_t device_address) {
  gasket_page_table_ioctl request{0, size, reinterpret_cast<uintptr_t>(start), device_address};
  return ioctl(fd, GASKET_IOCTL_MAP_BUFFER, &request);
}

inline int TryRegisterInterrupt(int fd, int event, uint64_t source) {
  gasket_interrupt_mapping request{0, static_cast<uint64_t>(event), 2, source};
  return ioctl(fd, GASKET_IOCTL_REGISTER_INTERRUPT, &request);
}

inline int Poke(int fd) { return ioctl(fd, GASKET_IOCTL_CLEAR_INTERRUPT_COUNTS); }

inline std::atomic_ref<uint64_t> Register(std::span<char> bar, uint64_t offset) {
  return std::atomic_ref(*reinterpret_cast<uint64_t*>(&bar[offset]));
}

inline std::span<char> MapJournal(int fd) {
  return Map(kPage, PROT_READ, MAP_SHARED, fd, kBar0Offset);
}

inline std::span<char> MapBar2(int fd, uint64_t offset, size_t size) {
  return Map(size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, kBar2Offset + offset);
}

inline bool IsAll(std::span<const char> bytes, char value) {
  return std::ranges::all_of(bytes, [&](char byte) { return byte == value; });
}

class Tpu {
 public:
  [[nodiscard]] int fd() const { return fd_.get(); }
  [[nodiscard]] uint64_t Journal(uint64_t offset) const { return Register(journal_, offset); }
  [[nodiscard]] uint64_t IoctlsSeen() const { return Journal(journal::kIoctlCount) - seen_before_; }
  [[nodiscard]] std::span<char> chip_memory() const { return memory_; }

  void MapBuffer(std::span<const char> memory, uint64_t device_address) const {
    Check(TryMapBuffer(fd(), memory.data(), memory.size(), device_address), "MAP_BUFFER");
  }

  void UnmapBuffer(size_t size, uint64_t device_address) const {
    gasket_page_table_ioctl request{0, size, 0, device_address};
    Check(ioctl(fd(), GASKET_IOCTL_UNMAP_BUFFER, &request), "UNMAP_BUFFER");
  }

  // Between the device address and the start of on-chip memory. Gives the engine's status.
  [[nodiscard]] uint64_t Transfer(uint64_t direction, uint64_t device_address, size_t size,
                                  uint64_t source = 0) const {
    Register(engine_, dma::kDeviceAddress) = device_address;
    Register(engine_, dma::kLength) = size;
    Register(engine_, dma::kDirection) = direction;
    Register(engine_, dma::kInterruptSource) = source;
    const uint64_t sequence = ++Register(engine_, dma::kDoorbell);
    WaitUntil([&] { return Register(engine_, dma::kCompletion) == sequence; }, "DMA");
    return Register(engine_, dma::kStatus);
  }

  void DeviceFills(uint64_t device_address, size_t size, char value) const {
    std::ranges::fill(memory_.first(size), value);
    Expect(Transfer(dma::kFromChip, device_address, size) == 0, "DMA from the chip failed");
  }

  [[nodiscard]] bool DeviceSees(uint64_t device_address, size_t size, char value) const {
    std::ranges::fill(memory_.first(size), static_cast<char>(~value));
    Expect(Transfer(dma::kToChip, device_address, size) == 0, "DMA to the chip failed");
    return IsAll(memory_.first(size), value);
  }

 private:
  Fd fd_ = Open(kNode);
  std::span<char> journal_ = MapJournal(fd());
  uint64_t seen_before_ = Journal(journal::kIoctlCount);  // by earlier owners
  std::span<char> engine_ = MapBar2(fd(), 0, kPage);
  std::span<char> memory_ = MapBar2(fd(), dma::kChipMemory, dma::kChipMemorySize);
};

inline uint64_t AwaitInterrupt(int event) {
  pollfd watch{event, POLLIN, 0};
  Expect(poll(&watch, 1, static_cast<int>(kDeviceTimeout.count())) == 1, "no interrupt came");
  eventfd_t count = 0;
  Check(eventfd_read(event, &count), "eventfd_read");
  return count;
}

}  // namespace tpu_client
