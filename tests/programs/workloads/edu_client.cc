// Drives QEMU's "edu" device through VFIO: registers, DMA both ways and an interrupt.
// Prints "ok STEP" after each step, and exits 1 at the first failure.

#include <poll.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <memory>
#include <random>
#include <span>

#include "tests/programs/workloads/vfio_client.h"

namespace {

using vfio_client::Check;
using vfio_client::Device;
using vfio_client::Expect;
using vfio_client::MappedBar;

// Registers in BAR 0. Those for DMA have 64 bits, the others 32.
constexpr size_t kIdentification = 0x00;
constexpr size_t kInverter = 0x04;  // Reads as the complement of the last write.
constexpr size_t kInterruptStatus = 0x24;
constexpr size_t kInterruptRaise = 0x60;
constexpr size_t kInterruptAcknowledge = 0x64;
constexpr size_t kDmaSource = 0x80;
constexpr size_t kDmaDestination = 0x88;
constexpr size_t kDmaCount = 0x90;
constexpr size_t kDmaCommand = 0x98;

constexpr uint32_t kEduVersion1 = 0x010000ed;
constexpr uint64_t kDmaRunning = 1;
constexpr uint64_t kDmaToDevice = 0;
constexpr uint64_t kDmaFromDevice = 2;
constexpr uint64_t kDeviceBuffer = 0x40000;

constexpr size_t kPageSize = 4096;
// Well inside the device's 4 KiB buffer, as QEMU 7.2 aborts on a transfer it finds out of range.
constexpr size_t kTransferSize = 2048;
// Above 4 GiB, so that an address cut to 32 bits fails.
constexpr uint64_t kIova = 0x1'2340'0000;

struct DmaPages {
  alignas(kPageSize) std::array<uint8_t, kTransferSize> sent;
  alignas(kPageSize) std::array<uint8_t, kTransferSize> received;
};

void Passed(const char* step) {
  std::printf("ok %s\n", step);
  std::fflush(stdout);  // The next step may die of SIGBUS.
}

void CheckMappedRegisters(const MappedBar& bar) {
  constexpr uint32_t kProbe = 0x12345678;
  Expect(bar.Read<uint32_t>(kIdentification) == kEduVersion1, "bar-mmap: not an edu device");
  bar.Write(kInverter, kProbe);
  Expect(bar.Read<uint32_t>(kInverter) == ~kProbe, "bar-mmap: the write was lost");
  Passed("bar-mmap");
}

void CheckRegistersByFile(const Device& device, const vfio_region_info& bar) {
  constexpr uint32_t kProbe = 0x0badcafe;
  Expect(device.Read<uint32_t>(bar, kIdentification) == kEduVersion1,
         "bar-pread: not an edu device");
  device.Write(bar, kInverter, kProbe);
  Expect(device.Read<uint32_t>(bar, kInverter) == ~kProbe, "bar-pread: the write was lost");
  Passed("bar-pread");
}

void Transfer(const MappedBar& bar, uint64_t direction, uint64_t source, uint64_t destination) {
  const auto idle = [&bar] { return (bar.Read<uint64_t>(kDmaCommand) & kDmaRunning) == 0; };
  // The device has no reset, so it may still be busy for a client that was killed.
  vfio_client::WaitUntil(idle, "waiting for the DMA engine");
  std::atomic_thread_fence(std::memory_order_seq_cst);
  bar.Write(kDmaSource, source);
  bar.Write(kDmaDestination, destination);
  bar.Write<uint64_t>(kDmaCount, kTransferSize);
  bar.Write(kDmaCommand, direction | kDmaRunning);
  vfio_client::WaitUntil(idle, "waiting for a DMA transfer");
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

void CheckDma(const Device& device, const MappedBar& bar) {
  const auto pages = std::make_unique<DmaPages>();
  device.MapDma(std::as_writable_bytes(std::span(pages.get(), 1)), kIova);

  // Written after mapping, so a snapshot of the pages fails; and new for each run, so that what
  // an earlier run left in the device's buffer fails too.
  std::minstd_rand random(
      static_cast<uint32_t>(std::chrono::steady_clock::now().time_since_epoch().count()));
  std::ranges::generate(pages->sent, [&random] { return static_cast<uint8_t>(random()); });

  // Only DMA can read the device's buffer, so the second transfer checks the data of both.
  Transfer(bar, kDmaToDevice, kIova + offsetof(DmaPages, sent), kDeviceBuffer);
  Passed("dma-to-device");
  Transfer(bar, kDmaFromDevice, kDeviceBuffer, kIova + offsetof(DmaPages, received));
  Expect(pages->received == pages->sent, "dma-from-device: the data differs from what was sent");
  device.UnmapDma(kIova, sizeof(DmaPages));
  Passed("dma-from-device");
}

void CheckMsi(const Device& device, const MappedBar& bar) {
  constexpr uint32_t kCause = 0x40;
  const vfio_client::Fd event = vfio_client::NewEventFd();
  device.EnableInterrupt(VFIO_PCI_MSI_IRQ_INDEX, event.get());
  bar.Write(kInterruptRaise, kCause);

  pollfd wait{.fd = event.get(), .events = POLLIN, .revents = 0};
  const auto timeout = static_cast<int>(vfio_client::kDeviceTimeout.count());
  Expect(Check(poll(&wait, 1, timeout), "poll") == 1, "msi: no interrupt arrived");
  eventfd_t count = 0;
  Check(eventfd_read(event.get(), &count), "eventfd_read");
  Expect(count == 1, "msi: more than one interrupt arrived");
  Expect((bar.Read<uint32_t>(kInterruptStatus) & kCause) != 0, "msi: wrong interrupt status");

  bar.Write(kInterruptAcknowledge, kCause);
  device.DisableInterrupts(VFIO_PCI_MSI_IRQ_INDEX);
  Passed("msi");
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::fputs("usage: edu_client PCI_ADDRESS\n", stderr);
    return 2;
  }
  const Device device(argv[1]);
  device.EnableMemoryAndBusMaster();
  const vfio_region_info region = device.Region(VFIO_PCI_BAR0_REGION_INDEX);
  const MappedBar bar(device, region);

  CheckMappedRegisters(bar);
  CheckRegistersByFile(device, region);
  CheckDma(device, bar);
  CheckMsi(device, bar);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "edu_client: %s\n", error.what());
  return 1;
}
