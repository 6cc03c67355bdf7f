// Makes one call that the TPU's policy allows, and one that it refuses.
#include <devgate/client.h>

#include <array>
#include <cstdio>

int main() {
  using devgate::client::bytes_of;
  constexpr uint32_t kMapBuffer = 0x4020DC08;
  constexpr uint32_t kNumberPageTables = 0x8008DC04;

  auto platform = *devgate::client::Platform::connect();
  auto tpu = *platform.open(platform.devices()[0].nodes[0]);
  auto buffer = *tpu.allocate(4096);
  std::array<uint64_t, 4> map{0, buffer.size(), buffer.dma_address(), 0x10000};
  uint64_t tables = 0;
  std::puts(tpu.ioctl(kMapBuffer, bytes_of(map)).ok() ? "allowed" : "refused");
  std::puts(tpu.ioctl(kNumberPageTables, bytes_of(tables)).ok() ? "allowed" : "refused");
}
