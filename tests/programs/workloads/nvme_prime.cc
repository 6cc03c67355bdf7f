// Prepares QEMU 7.2's emulated NVMe controller for qemu-img's nvme:// driver.
//
// That driver enables the controller before MSI-X, after which the emulation delivers no
// interrupt on vector 0 and the first command hangs. The emulation appears to count the vector's
// users only while MSI-X is on. So each round here enables the controller with MSI-X on and
// disables it with MSI-X off, which leaves one use over: enough for one later client run.

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <string_view>
#include <system_error>

#include "tests/programs/workloads/vfio_client.h"

namespace {

using vfio_client::Device;
using vfio_client::MappedBar;

// Registers in BAR 0, with their names in the NVMe specification.
constexpr size_t kConfiguration = 0x14;         // CC
constexpr size_t kStatus = 0x1c;                // CSTS
constexpr size_t kAdminQueueSizes = 0x24;       // AQA
constexpr size_t kAdminSubmissionQueue = 0x28;  // ASQ
constexpr size_t kAdminCompletionQueue = 0x30;  // ACQ

constexpr uint32_t kEnable = 1;
constexpr uint32_t kStandardEntrySizes = (4U << 20U) | (6U << 16U);
constexpr uint32_t kReady = 1;
constexpr uint32_t kTwoEntriesEach = (1U << 16U) | 1U;

void SetEnabled(const MappedBar& bar, bool enabled) {
  bar.Write(kConfiguration, kStandardEntrySizes | (enabled ? kEnable : 0));
  vfio_client::WaitUntil([&] { return ((bar.Read<uint32_t>(kStatus) & kReady) != 0) == enabled; },
                         "waiting for the controller");
}

void Prime(const Device& device, unsigned rounds) {
  device.EnableMemoryAndBusMaster();
  const MappedBar bar(device, device.Region(VFIO_PCI_BAR0_REGION_INDEX));
  const vfio_client::Fd event = vfio_client::NewEventFd();
  SetEnabled(bar, false);
  for (unsigned round = 0; round < rounds; ++round) {
    device.EnableInterrupt(VFIO_PCI_MSIX_IRQ_INDEX, event.get());
    // No command is sent, so the queues need aligned addresses but no memory.
    bar.Write(kAdminQueueSizes, kTwoEntriesEach);
    bar.Write<uint64_t>(kAdminSubmissionQueue, 0x10000);
    bar.Write<uint64_t>(kAdminCompletionQueue, 0x20000);
    SetEnabled(bar, true);
    device.DisableInterrupts(VFIO_PCI_MSIX_IRQ_INDEX);
    SetEnabled(bar, false);
  }
}

bool ParseCount(std::string_view text, unsigned& count) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  return error == std::errc() && end == text.end();
}

}  // namespace

int main(int argc, char** argv) try {
  unsigned rounds = 0;
  if (argc != 3 || !ParseCount(argv[2], rounds)) {
    std::fputs("usage: nvme_prime PCI_ADDRESS ROUNDS\n", stderr);
    return 2;
  }
  Prime(Device(argv[1]), rounds);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "nvme_prime: %s\n", error.what());
  return 1;
}
