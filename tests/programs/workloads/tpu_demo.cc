// What tools/demo runs: an ordinary, statically linked program that knows nothing of devgate.
#include <cstring>
#include <memory>

#include "tests/programs/workloads/tpu_client.h"

using namespace tpu_client;

namespace {

void Demonstrate() {
  const Tpu tpu;
  std::printf("opened %s and mapped its registers, as uid %u\n", kNode, getuid());

  constexpr size_t kSize = 16 * kPage;
  const std::unique_ptr<char, void (*)(void*)> heap(
      static_cast<char*>(std::aligned_alloc(kPage, kSize)), &std::free);
  const std::span buffer(heap.get(), kSize);
  std::ranges::fill(buffer, 'h');
  tpu.MapBuffer(buffer, 0);
  Expect(tpu.DeviceSees(0, kSize, 'h'), "the chip read other bytes");
  tpu.DeviceFills(0, kSize, 'c');
  Expect(IsAll(buffer, 'c'), "the chip's bytes did not arrive");
  std::puts("DMA:       64 KiB of the heap went to the chip, and the chip's 64 KiB came back");

  const Fd event = NewEventFd();
  Check(TryRegisterInterrupt(tpu.fd(), event.get(), kInterruptSource), "REGISTER_INTERRUPT");
  Expect(tpu.Transfer(dma::kToChip, 0, kSize, kInterruptSource) == 0, "DMA failed");
  Expect(AwaitInterrupt(event.get()) == 1, "too many interrupts");
  std::puts("interrupt: the transfer's end arrived on an eventfd");

  constexpr uint64_t kResetRegister = 0x4720008;
  const uint64_t seen = tpu.IoctlsSeen();
  ExpectErrno(TryRegisterInterrupt(tpu.fd(), event.get(), kResetRegister), EINVAL,
              "forbidden call");
  Expect(tpu.IoctlsSeen() == seen, "the forbidden call reached the model");
  std::puts("refused:   aiming an interrupt at the reset register; the model never saw the call");
}

}  // namespace

int main() { return Report(Demonstrate); }
