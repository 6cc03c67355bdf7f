// An unmodified dynamic program's store through a checked window, to the Blackhole model's L1.

#include "drivers/tenstorrent/common/abi.h"
#include "tests/bench/calls.h"

namespace {

using namespace bench;
using namespace devgate::drivers::tenstorrent;

void MeasureStore(std::chrono::milliseconds duration) {
  const Fd device = Open("/dev/tenstorrent/0");
  tenstorrent_allocate_tlb window{.in = {.size = 2 << 20}};
  Check(ioctl(device.get(), TENSTORRENT_IOCTL_ALLOCATE_TLB, &window), "ALLOCATE_TLB");
  tenstorrent_configure_tlb aim{.in = {.id = window.out.id, .config = {.x_end = 1, .y_end = 2}}};
  Check(ioctl(device.get(), TENSTORRENT_IOCTL_CONFIGURE_TLB, &aim), "CONFIGURE_TLB");
  const std::span<char> l1 = Map(window.in.size, PROT_READ | PROT_WRITE, MAP_SHARED, device.get(),
                                 window.out.mmap_offset_uc);

  auto* word = reinterpret_cast<volatile uint32_t*>(&l1[kPage]);
  uint32_t value = 0;
  Measure({.duration = duration}, [&] { *word = ++value; });
  Expect(*word == value, "the last store was lost");
}

}  // namespace

int main(int count, char** words) {
  return Report([&] {
    Expect(count == 2, "arguments: MILLISECONDS");
    MeasureStore(std::chrono::milliseconds(std::stol(words[1])));
  });
}
