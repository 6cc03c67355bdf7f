// What a control with a nested buffer costs on the NVIDIA model, with so many other files open.

#include <sys/ioctl.h>

#include <array>
#include <deque>

#include "tests/bench/timing.h"

namespace {

using namespace bench;

constexpr unsigned long kAllocate = 0xc030462b;
constexpr unsigned long kControl = 0xc020462a;

struct Control {
  uint32_t client;
  uint32_t object;
  uint32_t command;
  uint32_t flags;
  void* parameters;
  uint32_t size;
  uint32_t status;
};

void TimeControls(size_t other_files) {
  std::deque<Fd> files;
  while (files.size() <= other_files) files.emplace_back(open("/dev/nvidiactl", O_RDWR), "open");
  const Fd& file = files.back();
  std::array<uint32_t, 12> root{0, 0, 0, 0x41};
  Check(ioctl(file.get(), kAllocate, root.data()), "NV01_ROOT_CLIENT");

  std::vector<double> samples(20'000);
  for (double& sample : samples) {
    std::array<uint32_t, 32> ids{};
    Control control{root[2], root[2], 0x201, 0, ids.data(), sizeof(ids), 0};
    sample = Time([&] { Check(ioctl(file.get(), kControl, &control), "GET_ATTACHED_IDS"); });
    Expect(control.status == 0 && ids[0] != 0, "no GPU was listed");
  }
  Tell({{"p50", Percentile(samples, 50) - ClockCost()}});
}

}  // namespace

int main(int count, char** words) {
  return Report([&] {
    Expect(count == 2, "arguments: FILES");
    TimeControls(std::stoul(words[1]));
  });
}
